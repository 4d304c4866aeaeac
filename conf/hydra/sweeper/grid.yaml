# Every combination, like Hydra's basic sweeper, but with all jobs checked first and finished ones left out.
_target_: hydra_plugins.anodetect_grid.GridSweeper
params: null
