defaults:
  - _trained
  - _self_
  - override hydra/help: predict
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

output: null
starts: last
horizon: null
features: null  # encoder blocks, counted from 0, whose outputs are written too
