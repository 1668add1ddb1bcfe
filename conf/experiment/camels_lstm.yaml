# @package _global_
# CAMELS discharge, simulated from the weather and the basins' attributes by an LSTM.
defaults:
  - /_camels_periods@data.split
  - override /model: lstm
  - override /data: camels
  - _self_

data:
  warmup: ${all_but:120}
  batch_size: 96

model:
  width: 128
  dropout: 0.4
  copies: 4

optimizer:
  weight_decay: ${decoupled:1.0}

trainer:
  max_steps: ${budget:1400}
