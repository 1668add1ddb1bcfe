# The Caravan basins. Streamflow is simulated from ERA5-Land weather.
defaults:
  - /_sites@_here_
  - _self_

source: caravan
path: ${oc.env:HYBRIDCAST_DATA,data}/caravan
targets: [streamflow]
forcings: [total_precipitation_sum, temperature_2m_mean, surface_net_solar_radiation_mean]
statics: [area, latitude]
history: ${unless_simulated:450}
horizon: 0
