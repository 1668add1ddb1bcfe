# @package _global_
# The next 24 hours of temperature at one grid point, from today's ERA5 maps.
defaults:
  - /_era5_periods@data.split
  - override /model: vit_scalar
  - override /data: era5
  - _self_

data:
  targets: [t2m]
  series:
    points: {paris: [49, 2]}
  history: 4
  horizon: 4

model:
  width: 64
  depth: 2
