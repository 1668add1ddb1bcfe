defaults:
  - _trained
  - _self_
  - override hydra/help: plot
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

forecast: null  # a file that predict wrote, in the place of a checkpoint
output: null  # ends in .png, .pdf, .svg or .gif
variables: []  # by default the first
starts: null  # a date, [first,last], last or all
leads: []  # such as [24h,3d], or all
sites: []  # by default the first four
trajectory: null  # of maps of several runs, such as ssp126; by default one that was tested, or the first
at: null  # on maps [latitude,longitude]: a time series at that cell
members: []  # of an ensemble of maps, counted from 0
contours: null  # true, false or another variable; null draws those of pressure and geopotential
anomaly: false
units: {}  # NAME: a unit, in the place of the everyday one
