# The best learner that sees only what a model sees, for tasks with a hidden rule.
_target_: lmact.policies.baselines.Ideal
name: ideal
