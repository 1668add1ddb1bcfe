# @package _global_
# Simulated soil samples, made on first use.
defaults:
  - table
  - _self_

data:
  source: demo_table
  q10: 1.8  # the truth
  rows: 1200
  seed: 0  # each gives other samples
  targets: [soc, age]
  split:
    group: site
