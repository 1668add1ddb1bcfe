# @package _global_
# Niño 3.4 up to a year ahead, from the last year's SST in the tropical Pacific. The files may hold SST or its anomalies.
defaults:
  - override /model: linear
  - override /data: grid
  - _self_

data:
  path: ${oc.env:HYBRIDCAST_DATA,data}/enso
  targets: [nino34]
  region: {latitude: [-30, 30], longitude: [124, 290]}
  anomalies: seasonal
  history: 12
  horizon: 12
  split:
    by: time
    train: [1970, 1992]
    val: [1993, 1995]
    test: [1996, 2100]
