# @package _global_
# Discharge simulated from weather and attributes, by a causal transformer.
defaults:
  - /_camels_periods@data.split
  - override /model: encoder
  - override /data: camels
  - _self_

loss:
  kind: nse
