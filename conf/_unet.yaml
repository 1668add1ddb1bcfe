# @package _global_
# The preset model=unet.
defaults:
  - /_levels
  - _self_

model:
  kind: unet
  levels: null
  width: null  # of the bottom
  depth: 2  # residual blocks at the bottom
  patch: null  # the cells that one of the bottom's covers
  dropout: 0.0
