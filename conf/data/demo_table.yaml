# @package _global_
# A table of simulated soil samples. It needs no files.
defaults:
  - table
  - _self_

data:
  source: demo_table
  q10: 1.8
  rows: 1200
  seed: 0
  targets: [soc, age]
  split:
    group: site
