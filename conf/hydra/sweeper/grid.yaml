# One run for each combination of the values given.
_target_: hydra_plugins.hybridcast_plugins.Sweep
params: null  # for a sweep in an experiment's file, as in {seed: "0,1,2"}
