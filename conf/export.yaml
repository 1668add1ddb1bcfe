defaults:
  - _trained
  - _self_
  - override hydra/help: export
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

output: null
