# @package _global_
# The CAMELS benchmark with three forcing products, by a blend of networks and a hybrid.
defaults:
  - /_camels_531
  - override /model: auto
  - override /data: camels
  - _self_

data:
  product: [daymet, maurer, nldas]
  forcings: [prcp, srad, tmax, tmin, tmean, vp]

model:
  networks:
    lstm: {recipe: camels_531}
    lstm_2: {recipe: camels_531, seed: 1}
    hbv: {recipe: camels_531_hybrid}
