# @package _global_
# Three days in a limited area, whose rim is taken from the data.
defaults:
  - /_era5_periods@data.split
  - override /model: vit
  - override /data: era5
  - _self_

data:
  horizon: 12
  rim: 2

trainer:
  max_steps: ${budget:1000}
