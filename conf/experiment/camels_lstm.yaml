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
  batch_size: 16

model:
  width: 128
  patch: 3
  dropout: 0.4

loss:
  kind: nse

optimizer:
  weight_decay: 0.2

trainer:
  max_steps: ${budget:1600}
