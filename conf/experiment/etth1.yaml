# @package _global_
# The ETTh1 long-horizon benchmark of Zhou et al. (2021). It trains on 12 months, validates on 4 and tests on 4, each of
# 30 days.
defaults:
  - override /model: encoder
  - override /data: ett
  - _self_

data:
  history: 512
  batch_size: 16
  calendar: false
  split:
    train: [2016-07-01, 2017-06-25]
    val: [2017-06-26, 2017-10-23]
    test: [2017-10-24, 2018-02-20]

model:
  width: 16
  heads: 2
  multiple_of: 16
  patch: 32
  averages: []
  readout: flat
  normalize: true
  relative: true
  independent: true
  shortcut: true
  depth: 1
  dropout: 0.1
  layer_scale: 0.1

loss:
  kind: mae

optimizer:
  kind: adamw
  lr: 2.5e-4
  weight_decay: ${decoupled:4.0}

trainer:
  max_steps: ${budget:1200}
