# The Atari 2600 game Phoenix. Modality: image.
_target_: lmact.tasks.atari.Atari
name: phoenix
