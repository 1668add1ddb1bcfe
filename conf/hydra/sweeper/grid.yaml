# One run for each combination of the values given.
_target_: hydra_plugins.hybridcast_plugins.Sweep
max_batch_size: null
params: null
