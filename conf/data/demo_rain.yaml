# Maps of simulated hourly showers. It needs no files.
defaults:
  - /_maps@_here_
  - _self_

source: demo_rain
finest_step: 6h
