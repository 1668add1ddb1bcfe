# @package _global_
# Photosynthesis and respiration, from daily net exchange alone. Both come out too low: for GPP, use
# experiment=fluxnet_partition_half_hourly.
defaults:
  - override /model: hybrid
  - override /data: fluxnet
  - override /physics: flux_partition
  - _self_

data:
  history: 70
  warmup: 60
  batch_size: 96

model:
  network: {kind: mlp, width: 48, depth: 3}

physics:
  predictors: [
    site, time_of_year, "TA_F:15", "TA_F:60", "SW_IN_F:15", "SW_IN_F:60", "VPD_F:15", "VPD_F:60", "P_F:15", "P_F:60",
  ]
  # Daily net exchange can't tell a steady uptake from less respiration. These two choices share it out.
  parameters:
    half_saturation: {kind: fixed}
  penalties:
    idle: {kind: magnitude, of: lue_max, weight: 0.005}

loss:
  kind: nse

optimizer:
  lr: 0.005

trainer:
  max_steps: ${budget:1200}
