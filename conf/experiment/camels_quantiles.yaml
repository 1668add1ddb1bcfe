# @package _global_
# A week's forecast of CAMELS discharge, as quantiles.
defaults:
  - camels_seq2seq
  - _self_

loss:
  kind: quantile
