# @package _global_
# How lmact sets Hydra up. These overrides are not in config.yaml, where they would win over an
# experiment's own.
defaults:
  - override /hydra/sweeper: lmact
  - override /hydra/hydra_logging: none
  - override /hydra/job_logging: none

# Hydra's own files are off, and stay inside output_dir when they are asked for.
hydra:
  output_subdir: null
  job:
    name: lmact
    chdir: false
  sweep:
    dir: ${output_dir}/.launches/LAUNCH  # each launch puts its own name here
  run:
    dir: ${hydra.sweep.dir}
  help: {app_name: "", header: "", footer: "", template: ""}  # lmact has its own --help
