# The measured half-hourly net exchange of FLUXNET2015, ICOS or AmeriFlux towers. For hourly files, add
# `data.resolution=HR`.
defaults:
  - /_sites@_here_
  - _self_

source: fluxnet
path: ${oc.env:HYBRIDCAST_DATA,data}/fluxnet_towers
resolution: HH
attributes: null
targets: [nee]
forcings: [sw_in, ta, vpd]
quality:
  nee: {flag: nee_qc, max: 0}  # Higher flags mark values that the network has filled in.
identify_sites: true
history: 96
horizon: 0
