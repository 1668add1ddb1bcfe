# @package _global_
# CAMELS discharge by HBV. Most parameters follow from each basin's attributes, and a transformer sets five from the
# weather.
defaults:
  - /_camels_periods@data.split
  - override /model: hybrid
  - override /data: camels
  - override /physics: hbv
  - _self_

data:
  batch_size: 16

model:
  network: {depth: 1, heads: 1, multiple_of: 32, patch: 3}

physics:
  predictors: [site, time_of_year, prcp, tmax, srad, vp, "prcp:10", "prcp:60", "tmax:30"]
  parameters:
    beta: {kind: neural, lr: 0.004}
    pet_factor: {kind: neural, lr: 0.004}
    cfmax: {kind: neural, lr: 0.004}
    k0: {kind: neural, lr: 0.004}
    k1: {kind: neural, lr: 0.004}

loss:
  kind: nse_huber

optimizer:
  lr: 0.01
  averaging: 0.12

trainer:
  max_steps: ${budget:900}
