# @package _global_
# Finds the Q10 that a table of simulated soil samples was made with. data.q10 sets the truth.
defaults:
  - override /model: hybrid
  - override /data: demo_table
  - override /physics: soil_carbon
  - _self_

data:
  transform: {soc: log, age: log}  # the errors grow with the values

physics:
  predictors: [clay, ph, precipitation, slope, land_use]
