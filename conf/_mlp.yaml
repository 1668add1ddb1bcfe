# @package _global_
# The preset model=mlp.
defaults:
  - /_framing@model
  - _self_

model:
  kind: mlp
  width: ${tabular:null,${summarised:null,64}}
  copies: ${tabular:null,${summarised:null,1}}
  depth: 2
  dropout: ${tabular:0.1,0.0}

trainer:
  max_steps: ${budget:${summarised:null,1000}}
