# For model=hf: one GPU for each job.
defaults:
  - slurm
  - _self_

gpus_per_node: 1
cpus_per_task: 4
mem_gb: 64
array_parallelism: 8
