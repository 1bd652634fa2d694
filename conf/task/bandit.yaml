# Find the arm that pays most often, which each episode draws. Modality: text.
_target_: lmact.tasks.bandit.Bandit
name: bandit
arms: 5
gap: 0.5   # the best arm pays with chance 0.5 + gap / 2, the others with 0.5 - gap / 2
steps: 20
