# @package _global_
# A vision transformer that predicts series or a class from maps or images.
defaults:
  - /_transformer@model
  - /_patching@model
  - _self_

model:
  kind: vit_scalar
  width: 96
  readout: mean
  window: null
  registers: 0

trainer:
  max_steps: ${budget:1000}
