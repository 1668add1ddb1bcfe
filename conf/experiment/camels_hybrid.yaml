# @package _global_
# HBV, with parameters from each basin's attributes.
defaults:
  - /_camels_periods@data.split
  - override /model: hybrid
  - override /data: camels
  - override /physics: hbv
  - _self_

loss:
  kind: nse

optimizer:
  lr: 0.01

trainer:
  max_steps: ${budget:300}
