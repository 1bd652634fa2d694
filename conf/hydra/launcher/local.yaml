# Several jobs at a time on this machine, each in a process of its own.
_target_: lmact.launch.cluster.local.Local
array_parallelism: 4
