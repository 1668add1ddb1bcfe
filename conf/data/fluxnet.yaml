# FLUXNET2015 towers. Net ecosystem exchange is simulated from the weather.
defaults:
  - /_sites@_here_
  - _self_

source: fluxnet
path: ${oc.env:HYBRIDCAST_DATA,data}/fluxnet
resolution: null
attributes: null
targets: [NEE_VUT_REF]
forcings: [TA_F, SW_IN_F, SW_IN_POT, VPD_F, P_F, WS_F]
quality:
  # The share of good half-hours, which is made from NEE_VUT_REF_QC at any resolution.
  NEE_VUT_REF: {flag: NEE_VUT_REF_GOOD, min: 0.8}
identify_sites: true
history: 180
horizon: 0
