# @package _global_
defaults:
  - /_transformer@model
  - /_framing@model
  - _self_

model:
  kind: encoder
  width: 64
  depth: 2
  dropout: 0.1
  patch: 4
  readout: null  # steps (null); or, from the whole sequence: flat, mean or last

trainer:
  max_steps: ${budget:1000}
