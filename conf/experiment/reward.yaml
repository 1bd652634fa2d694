# @package _global_
# Learning by imitation, from reward alone and from both, with the controls, beside the ceiling.
hydra:
  sweeper:
    params:
      task: cue
arms:
  - [shots=0]
  - [shots=1]
  - [shots=2]
  - [shots=4]
  - [shots=4, demos.shuffle_actions=true]
  - [trials=5]
  - [trials=5, prompt.past_trials=false]
  - [trials=5, prompt.shuffle_rewards=true]
  - [trials=5, shots=1]
  - [model=ideal, shots=0]
  - [model=ideal, shots=1]
  - [model=ideal, shots=2]
  - [model=ideal, shots=4]
  - [model=ideal, trials=5]
  - [model=ideal, trials=5, shots=1]
