# The temperatures of electricity transformers, which are a standard forecasting benchmark.
defaults:
  - /_sites@_here_
  - _self_

source: ett
path: ${oc.env:HYBRIDCAST_DATA,data}/ett
history: 336
horizon: 96
