# @package _global_
# The preset model=mlp.
defaults:
  - /_framing@model
  - _self_

model:
  kind: mlp
  width: ${summarised:null,64}
  depth: 2
  dropout: 0.0

trainer:
  max_steps: ${budget:${summarised:null,1000}}
