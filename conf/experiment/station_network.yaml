# @package _global_
# Tomorrow's maximum temperature at 137 stations of the central and eastern US, each informed by its neighbours.
defaults:
  - override /model: vit
  - override /data: points
  - _self_

data:
  targets: [tmax]
  inputs: [tmin, dewpoint, precip]
  split:
    train: [1990, 1991]
    val: [1992, 1992]
    test: [1993, 1993]
