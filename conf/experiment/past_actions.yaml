# @package _global_
# Does the model need to see its own earlier actions? They are shown, and left out.
prompt:
  reading: strict
hydra:
  sweeper:
    params:
      task: tic_tac_toe,grid_world
      modality: all
      prompt.past_actions: true,false
      shots: 0,1,4,16,64
