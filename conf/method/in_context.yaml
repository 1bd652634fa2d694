# Every demonstration in the prompt, as in the paper: docs/methods.md.
_target_: lmact.policies.in_context.InContext
history: null  # how many of the episode's own steps are shown; null for all
order: drawn   # or return: from worst to best, each under return_heading
return_heading: "Return: {return}\n"
votes: 1       # plays the commonest action of this many sampled replies
