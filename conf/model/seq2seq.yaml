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
  patch: 4  # steps; on maps, cells: a side, [rows,columns] or [steps,rows,columns]
  max_tokens: null  # on maps

trainer:
  max_steps: ${budget:1000}
