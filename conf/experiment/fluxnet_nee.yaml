# @package _global_
# Daily net ecosystem exchange, simulated from weather.
defaults:
  - override /model: encoder
  - override /data: fluxnet
  - _self_

data:
  warmup: ${all_but:20}

optimizer:
  lr: 0.012
