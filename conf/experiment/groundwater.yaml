# @package _global_
# The groundwater challenge, by a blend of an aquifer model, an LSTM and the rivals.
defaults:
  - /_groundwater
  - override /model: auto
  - override /data: wells
  - _self_

data:
  history: 900
  warmup: 730

model:
  networks:
    aquifer: {recipe: groundwater_hybrid}
    lstm:
      model: {copies: 2}
      trainer: {max_steps: 400}
