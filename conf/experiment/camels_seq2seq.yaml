# @package _global_
# A week's discharge, forecast from its past and from the week's weather.
defaults:
  - /_camels_periods@data.split
  - override /model: seq2seq
  - override /data: camels
  - _self_

data:
  history: 32
  horizon: 7

model:
  patch: 1
  heads: 2
  dropout: 0.0
  relative: false

loss:
  kind: nse

trainer:
  max_steps: ${budget:1500}
