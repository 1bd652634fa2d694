# Uniformly random legal actions.
_target_: lmact.policies.baselines.Random
name: random
