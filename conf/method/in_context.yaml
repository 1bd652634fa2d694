# Every demonstration in the prompt, as in the paper: docs/methods.md.
_target_: lmact.policies.in_context.InContext
history: null  # how many of the episode's own steps are shown; null for all
