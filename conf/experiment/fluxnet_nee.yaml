# @package _global_
# Daily net ecosystem exchange, simulated from weather.
defaults:
  - override /model: encoder
  - override /data: fluxnet
  - _self_

data:
  batch_size: 16

model:
  width: 32
  heads: 2
  patch: 2
  averages: [15, 60]

loss:
  kind: nse

trainer:
  max_steps: ${budget:400}
