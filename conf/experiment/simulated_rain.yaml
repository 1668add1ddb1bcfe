# @package _global_
# Six-hour totals of simulated showers, with their cloud and moisture.
defaults:
  - override /model: vit
  - override /data: demo_rain
  - _self_

data:
  thresholds:
    tp: [0.001, 0.005]

trainer:
  max_steps: ${budget:500}
