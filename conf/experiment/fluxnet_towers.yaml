# @package _global_
# The daily carbon flux at places that the model never saw, from their weather and their vegetation class.
defaults:
  - override /model: auto
  - override /data: fluxnet
  - _self_

data:
  path: ${oc.env:HYBRIDCAST_DATA,data}/fluxnet_towers
  resolution: DD
  targets: [nee]  # or gpp_nt, gpp_dt
  # The potential radiation and its trailing means tell the season, alike in both hemispheres.
  forcings: [ta, sw_in, vpd, potential_radiation]
  statics: [igbp]
  calendar: false
  quality:  # GPP is derived from NEE, and shares its flag
    nee: {flag: nee_qc, min: 0.8}
    gpp_nt: {flag: nee_qc, min: 0.8}
    gpp_dt: {flag: nee_qc, min: 0.8}
    NEE_VUT_REF: null
  identify_sites: false
  history: 106
  warmup: 90
  batch_size: 256
  split:
    folds: 5
    fold: all
    distance_km: 50
    refit: true  # refit/ is trained on all the towers, and is the model for maps

model:
  width: 48
  networks:
    mlp: {model: {copies: 4}}

trainer:
  max_steps: ${budget:1000}
