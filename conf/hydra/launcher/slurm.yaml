# A sweep as a SLURM job array. See docs/cluster.md.
_target_: hydra_plugins.lmact_plugins.SlurmLauncher
name: lmact
partition: null
account: null
qos: null
constraint: null
timeout_min: 240      # a job that needs longer goes back into the queue and continues
cpus_per_task: 2
mem_gb: 8
gpus_per_node: null
array_parallelism: 4  # jobs at a time; they share each model's rate limits
signal_delay_s: 300   # time to store the replies in flight before the limit
max_num_timeout: 30   # requeues of one job
setup: []             # shell lines to run first, such as "module load stockfish"
additional_parameters: {}
