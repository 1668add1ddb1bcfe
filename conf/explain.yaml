defaults:
  - _trained
  - _self_
  - override hydra/help: explain
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

output: null
at: null  # for maps, the [latitude,longitude] whose attention is shown; null is the middle of the grid
windows: null  # the size of the sample; null is as many as take some seconds
