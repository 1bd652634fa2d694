# The Atari 2600 game Phoenix. Modality: image.
_target_: lmact.tasks.atari.Atari
name: phoenix
demonstrations: 256  # the pool's size; another value here or below makes a new pool on first use
best_of: 2  # episodes that the expert plays for each one that the pool keeps
search_width: 64  # futures that the expert follows; its time grows in proportion
