# docs/configuration.md explains every key.
defaults:
  - hydra/lmact
  - _self_
  - task: tic_tac_toe
  - model: random
  - method: in_context
  - prompt: plain
  - experiment: null

modality: null   # the task's default
shots: 0         # a count, or max
episodes: 100
max_steps: null  # the task's own limit
seed: 0
replay: false
tag: null        # any text; forces a fresh run of the same settings

demos:
  path: null
  action_map: {}
  resample: true
  repeat: false
  shuffle_actions: false
  permute_actions: false
  noise: 0.0

# Nothing below can change a score.
concurrency: 16
diagnose: true
budget_usd: null
output_dir: multirun_outputs

wandb:
  mode: auto     # online when logged in, else offline; or online, offline, disabled
  project: lmact
  entity: null
  group: null    # by default named after the sweep
