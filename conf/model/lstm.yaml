# @package _global_
# An LSTM for series at sites, which is the standard network of hydrology.
defaults:
  - /_framing@model
  - _self_

model:
  kind: lstm
  width: ${summarised:null,64}
  depth: 1
  dropout: 0.2

optimizer:
  kind: adamw  # under Muon an LSTM overfits much sooner
  lr: 6.0e-3

trainer:
  max_steps: ${budget:${summarised:null,1000}}
