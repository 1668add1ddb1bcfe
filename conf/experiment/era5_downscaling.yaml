# @package _global_
# ERA5 temperature at 1°, downscaled from temperature and pressure at 3°.
defaults:
  - /_era5_periods@data.split
  - override /model: vit
  - override /data: era5
  - _self_

data:
  targets: [t2m]
  inputs: [t2m, msl]
  coarse: {factor: 3}

trainer:
  max_steps: ${budget:1400}
