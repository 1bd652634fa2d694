# Several jobs at a time on this machine, each in a process of its own.
_target_: hydra_plugins.lmact_plugins.LocalLauncher
array_parallelism: 4
