# @package _global_
# The default ViT, trained without noise and then as an ensemble.
defaults:
  - /_era5_periods@data.split
  - override /model: vit
  - override /data: era5
  - _self_

data:
  horizon: 4

model:
  members: 8

ensemble:
  start: 0.75
  samples: 2

trainer:
  max_steps: ${budget:4000}
