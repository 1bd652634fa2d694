# DM Control's cheetah-run. Modality: dict.
_target_: lmact.tasks.cheetah.Cheetah
name: cheetah
