# @package _global_
# Discharge simulated from weather and attributes, by hydrology's standard network.
defaults:
  - /_camels_periods@data.split
  - override /model: lstm
  - override /data: camels
  - _self_

loss:
  kind: nse
