# Only the experience most like the current observation, nearest last: docs/methods.md.
_target_: lmact.policies.retrieval.Retrieval
unit: step     # chosen anew at each step; or episode, chosen once by the first observation
k: 5           # how many of them
pick: nearest  # or the controls random and farthest
history: null  # how many of the episode's own steps are shown; null for all
