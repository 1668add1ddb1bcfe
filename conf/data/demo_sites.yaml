# Six simulated catchments, with daily weather and discharge. It needs no files.
defaults:
  - series
  - _self_

source: demo_sites
targets: [discharge]
forcings: [prcp, tmean, pet]
statics: [latitude, soil_capacity, baseflow_fraction, recession_time]
horizon: ${ahead:7}
