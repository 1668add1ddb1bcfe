defaults:
  - _trained
  - _self_
  - override hydra/help: predict
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

output: null
starts: last
horizon: null
states: null  # a file from save_states, which a hybrid model goes on from
save_states: null  # the .nc file that it leaves its states in
features: null  # encoder blocks, counted from 0, whose outputs are written too
