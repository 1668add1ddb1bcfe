# @package _global_
# An ensemble forecast of ERA5, by a vision transformer that trains first without noise and then with it.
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
