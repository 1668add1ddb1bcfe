# @package _global_
# The gaps in the half-hourly net exchange of flux towers, filled from the weather and from both sides of each gap.
defaults:
  - override /model: encoder
  - override /data: fluxnet_half_hourly
  - _self_

data:
  gaps: true
