# The task's own expert, which sees the true state.
_target_: lmact.policies.baselines.Expert
name: expert
