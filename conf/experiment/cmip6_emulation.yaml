# @package _global_
# Yearly maps of temperature from their smoothed global mean, `gmt`, in a scenario that training never sees.
defaults:
  - override /model: unet
  - override /data: grid
  - _self_

data:
  path: ${oc.env:HYBRIDCAST_DATA,data}/cmip6
  targets: [tas]
  forcings: [gmt]
  indices:
    gmt: {box: global, smooth: 21years}
  horizon: 0
  finest_step: 1year  # monthly files are averaged, unless data.step says otherwise
  split:
    train: [historical, ssp585]
    val: ssp585/r2i1p1f1
    test: ssp126

model:
  width: 32
