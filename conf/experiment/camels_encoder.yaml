# @package _global_
# Discharge simulated from weather and attributes, by a causal transformer.
defaults:
  - /_camels_periods@data.split
  - override /model: encoder
  - override /data: camels
  - _self_

data:
  history: 300
  batch_size: 8

model:
  width: 48
  heads: 2
  patch: 5
  averages: [10, 30, 90]

loss:
  kind: nse

optimizer:
  lr: 2.0e-3

trainer:
  max_steps: ${budget:1500}
