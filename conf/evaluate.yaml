defaults:
  - _trained
  - _self_
  - override hydra/help: evaluate
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

output: null
report: true  # write report.html and figures/
climatology: null  # a file, in place of the training period's
baselines: {}  # NAME: a file of other forecasts
horizon: null  # score a rollout over so many steps, which may be more than in training
margin: 0  # cells at the edge of a map that are left out
