defaults:
  - _trained
  - _self_
  - override hydra/help: explain
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

output: null
at: null  # whose attention is shown: on maps [latitude,longitude]; else a sample's position, or a text of your own
windows: null  # the size of the sample; null is as many as take some seconds
