# Crosswords. Modality: ascii.
_target_: lmact.tasks.crossword.Crossword
name: crossword
size: 7  # the grid's side, from 5 to 15
clues: null  # a CSV or TSV file of your own words and clues; null takes the shipped ones
