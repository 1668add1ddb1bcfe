# @package _global_
# The CAMELS benchmark on Daymet weather, by the mean of three LSTMs that each serve all 531 basins.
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
