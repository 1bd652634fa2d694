# @package _global_
# Controls that separate learning from priors. Each arm changes one thing in the plain setting.
hydra:
  sweeper:
    params:
      task: grid_world
      shots: 16
arms:
  - []
  - [shots=0]
  - [demos.repeat=true]
  - [demos.shuffle_actions=true]
  - [demos.permute_actions=true]
  - [demos.noise=0.25]
  - [prompt.rewards=true]
  - [prompt.rules=true]
