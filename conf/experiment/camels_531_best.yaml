# @package _global_
# The CAMELS benchmark with three forcing products, by a blend of LSTMs and a hybrid.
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
    hbv: {recipe: camels_531_hybrid}
