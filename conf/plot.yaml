defaults:
  - _trained
  - _self_
  - override hydra/help: plot
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

forecast: null
output: null
variables: []
starts: null
leads: []
sites: []
trajectory: null
at: null
members: []
contours: null
anomaly: false
units: {}
