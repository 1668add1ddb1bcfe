defaults:
  - _trained
  - _self_
  - override hydra/help: evaluate
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

output: null
report: true  # write report.html and figures/
