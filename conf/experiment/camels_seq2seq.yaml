# @package _global_
# A week's forecast of CAMELS discharge, from its past and from the week's weather.
defaults:
  - /_camels_periods@data.split
  - override /model: seq2seq
  - override /data: camels
  - _self_

data:
  history: 128
  horizon: 7
