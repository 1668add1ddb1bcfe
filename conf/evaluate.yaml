defaults:
  - _trained
  - _self_
  - override hydra/help: evaluate
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

output: null
report: true
climatology: null
baselines: {}
horizon: null
margin: 0
points:
  path: null
correct_height: null
lapse_rate: null
orography: null
observations:
  path: null
