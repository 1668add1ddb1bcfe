# @package _global_
# Discharge simulated from weather and attributes, by hydrology's standard network.
defaults:
  - /_camels_periods@data.split
  - override /model: lstm
  - override /data: camels
  - _self_

data:
  history: 400
  warmup: 180
  batch_size: 48

model:
  width: 96
  patch: 3
  dropout: 0.4
  copies: 3

loss:
  kind: nse

optimizer:
  weight_decay: ${decoupled:0.2}

trainer:
  max_steps: ${budget:1200}
