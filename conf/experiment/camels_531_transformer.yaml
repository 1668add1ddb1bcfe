# @package _global_
# The CAMELS benchmark on Daymet weather, by the mean of two causal transformers.
defaults:
  - /_camels_531
  - override /model: encoder
  - override /data: camels
  - _self_

data:
  history: 334
  warmup: ${all_but:64}
  batch_size: 192

model:
  copies: 2
  heads: 4
  dropout: 0.1

trainer:
  max_steps: ${budget:3500}
