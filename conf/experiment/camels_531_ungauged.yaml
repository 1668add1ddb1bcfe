# @package _global_
# Prediction in ungauged basins (Kratzert et al. 2019): each basin is tested by LSTMs that never saw its discharge.
defaults:
  - camels_531
  - _self_

data:
  product: [daymet, maurer, nldas]  # Maurer ends in 2008, and is filled in from the others after that
  forcings: [prcp, srad, tmax, tmin, tmean, vp]
  batch_size: 192
  split:
    folds: 5
    fold: all
    train: [1980-10-01, 1995-09-30]
    val: [1980-10-01, 1995-09-30]
    test: [1995-10-01, 2010-09-30]

model:
  dropout: 0.3

optimizer:
  kind: muon
  lr: 5.0e-3

trainer:
  max_steps: ${budget:1500}
