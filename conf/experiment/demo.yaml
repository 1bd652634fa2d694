# @package _global_
# What `make demo` runs: a small model learns a hidden rule, beside the ceiling and a control.
hydra:
  sweeper:
    params:
      task: cue
      model: smollm-base
      shots: 0,2,8,16
      episodes: 16
arms:
  - []
  - [model=ideal]
  - [demos.shuffle_actions=true]
  - [method=retrieval]
