# Chess against Stockfish. Modalities: fen, ascii, pgn, image.
_target_: lmact.tasks.chess.Chess
name: chess
level: 0  # the opponent's skill, from 0 (the paper's) to 20
nodes: null  # positions that it may search for a move; null is 1 + 100 * level
random_moves: 0.0  # the share of its moves that are random; 1 is a random opponent
stockfish: null  # the engine's path; null looks on PATH, in /usr/games and in Homebrew
