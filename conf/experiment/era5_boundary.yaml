# @package _global_
# A three-day ERA5 forecast in a limited area, whose edge is taken from the data.
defaults:
  - /_era5_periods@data.split
  - override /model: vit
  - override /data: era5
  - _self_

data:
  history: 3
  horizon: 12
  rim: 2

rollout:
  start: 0.7
  longest: 4

trainer:
  max_steps: ${budget:1000}
