# @package _global_
# A small simulated atmosphere, made on first use.
defaults:
  - /_maps@data
  - _self_

data:
  source: demo

trainer:
  max_steps: ${budget:400}
