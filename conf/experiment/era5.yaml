# @package _global_
# A vision transformer on two ERA5 surface fields over western Europe. It trains longer than the default, and on the
# absolute error.
defaults:
  - /_era5_periods@data.split
  - override /model: vit
  - override /data: era5
  - _self_

loss:
  kind: mae

trainer:
  max_steps: ${budget:4000}
