# @package _global_
# A week's forecast of CAMELS discharge by four HBV models side by side, which recent observations correct.
defaults:
  - /_camels_periods@data.split
  - override /model: hybrid
  - override /data: camels
  - override /physics: hbv_corrected
  - _self_

data:
  horizon: 7
  batch_size: 16
  identify_sites: true

model:
  network: {kind: mlp, width: 64, depth: 2}

physics:
  components: 4
  predictors: [
    site, time_of_year, prcp, tmax, srad, vp,
    "prcp:4", "prcp:16", "prcp:64", "prcp:256", "tmax:8", "tmax:32", "tmax:128",
  ]
  parameters:
    precipitation_factor: {kind: neural}
    tt: {kind: neural, lower: -5, upper: 5}
    cfmax: {kind: neural}
    beta: {kind: neural}
    pet_factor: {kind: neural}
    perc: {kind: neural}
    uzl: {kind: neural}
    k0: {kind: neural}
    k1: {kind: neural}
    k2: {kind: neural}

loss:
  kind: nse_huber

optimizer:
  kind: adamw
  lr: 0.01
  averaging: 0.12

trainer:
  max_steps: ${budget:600}
