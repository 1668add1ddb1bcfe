# @package _global_
# Discharge simulated from weather and attributes, by hydrology's standard network.
defaults:
  - /_camels_periods@data.split
  - override /model: lstm
  - override /data: camels
  - _self_

data:
  batch_size: 16

model:
  width: 96
  patch: 3
  dropout: 0.3

loss:
  kind: nse

trainer:
  max_steps: ${budget:1200}
