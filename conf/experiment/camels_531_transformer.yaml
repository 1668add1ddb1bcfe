# @package _global_
# The CAMELS benchmark by a causal transformer, on Daymet.
defaults:
  - /_camels_531
  - override /model: encoder
  - override /data: camels
  - _self_

data:
  history: 318
  warmup: ${all_but:48}
  batch_size: 80

model:
  width: 96
  depth: 2
  heads: 2

trainer:
  max_steps: ${budget:1500}
