# A local model learns the demonstrations into a LoRA adapter: docs/methods.md.
_target_: lmact.policies.finetune.Finetune
rank: 8
learning_rate: 0.001
epochs: 2
examples: 0    # demonstrations that are also kept in the prompt
history: null  # how many of the episode's own steps are shown; null for all
