# Six simulated catchments, made on first use.
defaults:
  - series
  - _self_

source: demo_sites
targets: [discharge]
forcings: [prcp, tmean, pet]
statics: [latitude, soil_capacity, baseflow_fraction, recession_time]
horizon: ${ahead:7}
