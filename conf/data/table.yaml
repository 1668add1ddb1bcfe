# @package _global_
# Your own table without time, whose rows are samples. `data.inputs` names the predictors, which by default are all the
# likely columns.
defaults:
  - override /model: mlp

data:
  source: table
  history: 1
  horizon: 0
  id_column: null
  exclude: []
  units: {}
  sheet: null
  columns: null
  missing_values: null
  decimal: null
  delimiter: null
  header_line: null
  encoding: utf-8
  max_unpacked_gb: 20

optimizer:
  lr: 6.0e-3
  weight_decay: ${decoupled:0.3}

trainer:
  max_steps: null
