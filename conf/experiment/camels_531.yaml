# @package _global_
# The CAMELS benchmark: one LSTM for all 531 basins, on Daymet.
defaults:
  - /_camels_531
  - override /model: lstm
  - override /data: camels
  - _self_

data:
  history: 334
  warmup: ${all_but:64}
  batch_size: 128

model:
  copies: 2
  dropout: 0.3

optimizer:
  kind: muon
  lr: 4.0e-3

trainer:
  max_steps: ${budget:6000}
