# @package _global_
# Tomorrow's maximum temperature at 137 stations of the central and eastern US, each informed by its neighbours.
defaults:
  - override /model: vit
  - override /data: points
  - _self_

data:
  path: ${oc.env:HYBRIDCAST_DATA,data}/station_network
  targets: [tmax]
  inputs: [tmin, dewpoint, precip]
  transform: {precip: sqrt}
  batch_size: 16
  split:
    train: [1990, 1991]
    val: [1992, 1992]
    test: [1993, 1993]

model:
  width: 32
  depth: 1
  heads: 2
  levels: [16, 24]
  dropout: 0.1

optimizer:
  lr: 5.0e-3
  averaging: 0.3

trainer:
  max_steps: ${budget:800}
