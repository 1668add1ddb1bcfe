# @package _global_
# A vision transformer between convolutional levels, which forecasts maps step by step.
defaults:
  - /_transformer@model
  - /_patching@model
  - /_levels
  - _self_

model:
  kind: vit
  width: ${levelled:null,128}
  depth: ${levelled:2,4}
  window: auto
  multiplier: ${levelled:0.5,null}
