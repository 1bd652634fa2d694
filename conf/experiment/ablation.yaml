# @package _global_
# The paper's prompt ablation: chain of thought and legal actions, on and off, at one shot.
# prompt=best takes its winner.
prompt:
  reading: strict
hydra:
  sweeper:
    params:
      task: tic_tac_toe,grid_world,chess,crossword,cheetah,phoenix
      modality: all
      prompt: plain,legal,cot,cot_legal
      shots: 1
