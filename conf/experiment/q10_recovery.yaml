# @package _global_
# Finds the Q10 that simulated respiration was made with. data.q10 sets the truth.
defaults:
  - override /model: hybrid
  - override /data: demo_respiration
  - override /physics: q10
  - _self_

data:
  batch_size: 128

model:
  network: {kind: mlp}

physics:
  predictors: [light, light_trend]
