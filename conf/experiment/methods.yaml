# @package _global_
# Each way to learn from the same demonstrations, beside the baseline that copies the nearest step.
hydra:
  sweeper:
    params:
      task: grid_world
      method: in_context,retrieval,notes,code,finetune
      shots: 0,4,16,64,256
      # Fine-tuning takes one draw for the run, so all share it, and the seeds vary it.
      demos.resample: false
      seed: 0,1,2
arms:
  - []
  - [model=nearest]
