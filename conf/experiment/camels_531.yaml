# @package _global_
# The CAMELS benchmark: one LSTM for all 531 basins, on Daymet.
defaults:
  - /_camels_531
  - override /model: lstm
  - override /data: camels
  - _self_
