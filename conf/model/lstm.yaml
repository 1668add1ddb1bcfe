# @package _global_
defaults:
  - /_framing@model
  - _self_

model:
  kind: lstm
  width: 64
  depth: 1
  dropout: 0.2
  copies: 1  # separate networks, averaged. Each trains on its own part of the batch

optimizer:
  kind: adamw  # under Muon an LSTM overfits much sooner
  lr: 6.0e-3

trainer:
  max_steps: ${budget:1000}
