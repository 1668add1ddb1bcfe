# @package _global_
# The CAMELS benchmark: the mean of three LSTMs, each for all 531 basins, on Daymet.
defaults:
  - /_camels_531
  - override /model: lstm
  - override /data: camels
  - _self_

data:
  history: 334
  warmup: ${all_but:64}
  batch_size: 384

model:
  copies: 3

trainer:
  max_steps: ${budget:4000}
