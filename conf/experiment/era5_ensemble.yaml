# @package _global_
# The default ViT, trained without noise and then as an ensemble.
defaults:
  - /_era5_periods@data.split
  - override /model: vit
  - override /data: era5
  - _self_

model:
  members: 4  # scoring takes as many times as long

ensemble:
  start: 0.8
  samples: 2

trainer:
  max_steps: ${budget:2500}
