# @package _global_
# The benchmark of Newman et al. 2017 and Kratzert et al. 2019: its basins, attributes and water years.
# An experiment that includes this also needs `override /data: camels`.
data:
  path: ${oc.env:HYBRIDCAST_DATA,data}/camels_531
  sites: benchmark
  product: daymet
  statics: [
    elev_mean, slope_mean, area_gages2, frac_forest, lai_max, lai_diff, gvf_max, gvf_diff, soil_depth_pelletier,
    soil_depth_statsgo, soil_porosity, soil_conductivity, max_water_content, sand_frac, silt_frac, clay_frac,
    carbonate_rocks_frac, geol_permeability, p_mean, pet_mean, aridity, frac_snow, high_prec_freq, high_prec_dur,
    low_prec_freq, low_prec_dur, p_seasonality,
  ]
  thresholds:
    discharge: [q0.98, 2years]
  split:
    train: [1999-10-01, 2008-09-30]
    val: [1980-10-01, 1989-09-30]  # the weather starts in 1980, so scoring starts once a window has warmed up
    test: [1989-10-01, 1999-09-30]
