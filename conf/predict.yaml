defaults:
  - _trained
  - _self_
  - override hydra/help: predict
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

output: null
starts: last
horizon: null
states: null
save_states: null
thresholds: null
max_age: null
features: null
points:
  path: null
correct_height: null
lapse_rate: null
orography: null
