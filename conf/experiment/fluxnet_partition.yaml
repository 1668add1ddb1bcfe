# @package _global_
# Photosynthesis and respiration, from daily net exchange alone.
defaults:
  - override /model: hybrid
  - override /data: fluxnet
  - override /physics: flux_partition
  - _self_

data:
  history: 120
  warmup: 60

model:
  network: {kind: mlp}

physics:
  parameters:
    rb:
      predictors: [site, time_of_year, "TA_F:60", "SW_IN_F:60", "VPD_F:15", "P_F:15", "P_F:60"]
    lue_max:
      predictors: [site, time_of_year, VPD_F, TA_F, "TA_F:15", "TA_F:60", "SW_IN_F:60", "VPD_F:15", "P_F:15", "P_F:60"]
    # Daily net exchange can't tell a steady uptake from less respiration. These two choices share it out.
    half_saturation: {kind: fixed, default: 120}
  penalties:
    idle: {kind: magnitude, of: lue_max, weight: 0.005}

optimizer:
  lr: 0.01

trainer:
  max_steps: ${budget:1200}
