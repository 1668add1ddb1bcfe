# @package _global_
# Daily net ecosystem exchange, simulated from weather.
defaults:
  - override /model: encoder
  - override /data: fluxnet
  - _self_
