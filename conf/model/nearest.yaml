# Copies the action of the closest demonstrated observation.
_target_: lmact.policies.baselines.Nearest
name: nearest
