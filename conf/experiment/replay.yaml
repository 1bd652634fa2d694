# @package _global_
# The paper's replay control: can the model copy the one episode that it is shown?
prompt:
  reading: strict
hydra:
  sweeper:
    params:
      task: tic_tac_toe,grid_world,chess,crossword,cheetah,phoenix
      modality: all
      replay: true
