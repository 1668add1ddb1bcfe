# @package _global_
# The preset model=unet.
defaults:
  - /_levels
  - _self_

model:
  kind: unet
  levels: null
  width: null
  depth: 2
  patch: null
  dropout: 0.0
