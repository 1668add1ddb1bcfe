# Makes one run for each combination of the values that you give.
_target_: hydra_plugins.hybridcast_plugins.Sweep
#: The values of a sweep that is written in an experiment's file, as in `{seed: "0,1,2"}`.
params: null
