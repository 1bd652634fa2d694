# Any game of the Arcade Learning Environment, such as task.game=seaquest. Modality: image.
# The pool is made on first use, so it is small and its expert searches less than Phoenix's.
_target_: lmact.tasks.atari.Atari
name: atari
game: space_invaders
demonstrations: 32  # the size of the pool
best_of: 1  # episodes that the expert plays for each one that the pool keeps
search_width: 32  # futures that the expert follows; its time grows in proportion
