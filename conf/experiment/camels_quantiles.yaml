# @package _global_
# The week's discharge forecast, as quantiles.
defaults:
  - camels_seq2seq
  - _self_

loss:
  kind: quantile
