# The CAMELS US basins. Discharge is simulated from the weather and the basins' attributes.
defaults:
  - /_sites@_here_
  - _self_

source: camels
path: ${oc.env:HYBRIDCAST_DATA,data}/camels_us
product: null
targets: [discharge]
forcings: [prcp, srad, tmax, tmin, vp]
statics: [
  elev_mean, slope_mean, area_gages2, frac_forest, lai_max, lai_diff, gvf_max, gvf_diff, soil_depth_pelletier,
  soil_depth_statsgo, soil_porosity, soil_conductivity, max_water_content, sand_frac, silt_frac, clay_frac,
  carbonate_rocks_frac, geol_permeability, p_mean, pet_mean, aridity, frac_snow, high_prec_freq, high_prec_dur,
  low_prec_freq, low_prec_dur,
]
history: ${unless_simulated:450}
horizon: 0
