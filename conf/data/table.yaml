# @package _global_
# A table without time, whose rows are samples. data.inputs names the predictors; by default, every likely column.
defaults:
  - override /model: mlp

data:
  source: table
  history: 1
  horizon: 0
  id_column: null  # columns that name the samples. They are no predictors, and tables are joined by them
  exclude: []  # columns that are no predictors
  units: {}
  sheet: null
  columns: null  # a name for each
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
  max_steps: null  # null follows the number of rows
