# docs/configuration.md explains every key.
defaults:
  - _self_
  - task: tic_tac_toe
  - model: random
  - prompt: plain
  - experiment: null
  - override hydra/sweeper: lmact
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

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

# Hydra's own files are off, and stay inside output_dir when they are asked for.
hydra:
  output_subdir: null
  job:
    name: lmact
    chdir: false
  sweep:
    dir: ${output_dir}/.launches/${now:%Y%m%d-%H%M%S-%f}
  run:
    dir: ${hydra.sweep.dir}
  help: {app_name: "", header: "", footer: "", template: ""}  # lmact has its own --help
