# Tic-tac-toe against a random opponent. Modalities: ascii, image.
_target_: lmact.tasks.tic_tac_toe.TicTacToe
name: tic_tac_toe
