# @package _global_
# A large vision transformer for global maps at 1.5°, on a GPU. Its settings have not been tuned.
defaults:
  - vit
  - _self_

model:
  width: 768
  depth: 12
  heads: 12
  patch: 4
  shifts: false
  multiplier: null
  multiple_of: 256

compile: auto
recompute: true

optimizer:
  lr: 1.0e-3
  weight_decay: ${decoupled:0.1}

rollout:
  start: 0.9

trainer:
  max_steps: ${budget:50000}
  max_epochs: ${budget:60}
