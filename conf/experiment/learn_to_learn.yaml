# @package _global_
# An adapter against its base model and the ceiling, on hidden rules that it was not trained on.
# Give model.adapter, and the task, trials and shots of its training. See docs/training.md.
hydra:
  sweeper:
    params:
      task: cue
      trials: 5
      split: unseen
arms:
  - []
  - [model.adapter=null]
  - [model=ideal]
  # Each control takes away what there is to learn from.
  - [shots=0, trials=1]
  - [demos.shuffle_actions=true, trials=1]
  - [prompt.past_trials=false]
  - [prompt.shuffle_rewards=true]
  # Another task, which has too few rules to hold any out.
  - [task=bandit, task.steps=4, split=test]
  - [task=bandit, task.steps=4, split=test, model.adapter=null]
  - [task=bandit, task.steps=4, split=test, model=ideal]
