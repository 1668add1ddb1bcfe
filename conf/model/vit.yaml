# @package _global_
defaults:
  - /_transformer@model
  - /_patching@model
  - _self_

model:
  kind: vit

optimizer:
  lr: 6.0e-3

rollout:
  steps: 4
  start: 0.8  # the share of the run that trains on single steps

trainer:
  max_steps: ${budget:3000}
  max_epochs: ${budget:60}
