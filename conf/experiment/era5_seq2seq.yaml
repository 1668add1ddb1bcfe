# @package _global_
# The next 24 hours of ERA5 maps in one pass, with patches that span two steps.
defaults:
  - /_era5_periods@data.split
  - override /model: seq2seq
  - override /data: era5
  - _self_

data:
  history: 4
  horizon: 4
  batch_size: 16

model:
  width: 96
  patch: [2, 4, 4]
  dropout: 0.0
