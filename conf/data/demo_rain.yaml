# Simulated hourly showers, made on first use.
defaults:
  - /_maps@_here_
  - _self_

source: demo_rain
finest_step: 6h
