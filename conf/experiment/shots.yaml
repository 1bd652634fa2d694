# @package _global_
# The paper's shot sweep, with the winner of experiment=ablation unless a prompt is given.
prompt:
  reading: strict
hydra:
  sweeper:
    params:
      task: tic_tac_toe,grid_world,chess,crossword,cheetah,phoenix
      modality: all
      prompt: best
      shots: 0,1,2,4,8,16,32,64,128,256,512
