# @package _global_
defaults:
  - /_transformer@model
  - /_patching@model
  - _self_

model:
  kind: vit_scalar
  width: 96
  readout: mean  # of the patches; or cls
  registers: 0

trainer:
  max_steps: ${budget:1000}
