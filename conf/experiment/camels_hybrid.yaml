# @package _global_
# HBV, with parameters from each basin's attributes, and some that follow the weather.
defaults:
  - /_camels_periods@data.split
  - override /model: hybrid
  - override /data: camels
  - override /physics: hbv
  - _self_

loss:
  kind: nse
