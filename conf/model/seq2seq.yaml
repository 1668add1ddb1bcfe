# @package _global_
defaults:
  - /_transformer@model
  - /_framing@model
  - _self_

model:
  kind: seq2seq
  width: 64
  depth: 2
  dropout: 0.1
  patch: 4

trainer:
  max_steps: ${budget:1000}
