"""Makes the crossword's clues and word list."""
