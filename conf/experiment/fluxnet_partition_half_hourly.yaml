# @package _global_
# Photosynthesis and respiration over a tower's whole record, from its measured half-hourly net exchange.
defaults:
  - override /model: hybrid
  - override /data: fluxnet_half_hourly
  - override /physics: lasslop
  - _self_

data:
  ustar_threshold: auto
  # Short blocks are held out all through the record, so that training sees every season of every year.
  split: {block: 3D}
  batch_size: 192

loss:
  kind: nse  # Yearly sums need the mean of the errors to be 0, which a robust loss wouldn't give.

optimizer:
  lr: 0.006

trainer:
  max_steps: ${budget:800}
