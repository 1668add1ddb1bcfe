# @package _global_
# A ViT that is trained without noise and then as an ensemble.
defaults:
  - /_era5_periods@data.split
  - override /model: vit
  - override /data: era5
  - _self_

model:
  members: 4  # scoring takes as many times as long

loss:
  kind: mae

trainer:
  max_steps: ${budget:4000}
