# @package _global_
# Maps of a small simulated atmosphere. It needs no files.
defaults:
  - /_maps@data
  - _self_

data:
  source: demo

trainer:
  max_steps: ${budget:400}
