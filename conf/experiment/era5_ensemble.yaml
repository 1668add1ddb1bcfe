# @package _global_
# A ViT that is trained without noise and then as an ensemble.
defaults:
  - /_era5_periods@data.split
  - override /model: vit
  - override /data: era5
  - _self_

data:
  history: 3

model:
  members: 4  # scoring takes as many times as long

ensemble:
  start: 0.8
  samples: 2

optimizer:
  weight_decay: ${decoupled:0.25}

rollout:
  start: 0.7

trainer:
  max_steps: ${budget:2500}
