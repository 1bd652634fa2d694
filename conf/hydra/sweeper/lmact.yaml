# Checks and prices every job before the first one starts, then hands them to the launcher.
_target_: hydra_plugins.lmact_plugins.LmactSweeper
params: null          # the grid, as in `shots: 0,1,4`
max_batch_size: null  # the most jobs that the launcher gets at once
