# @package _global_
defaults:
  - /_transformer@model
  - /_patching@model
  - _self_

model:
  kind: vit

optimizer:
  lr: 6.0e-3
  weight_decay: ${decoupled:0.4}

rollout:
  steps: 4
  longest: 12  # for the last fifth of the rollouts, where data.horizon is as long
  start: 0.65  # the share of the run that trains on single steps

trainer:
  max_steps: ${budget:2800}
  max_epochs: ${budget:60}
