# The wells of the groundwater challenge. Heads are simulated from the weather, and each well has its own periods.
defaults:
  - /_sites@_here_
  - _self_

source: wells
path: ${oc.env:HYBRIDCAST_DATA,data}/wells
targets: [head]
forcings: [prcp, pet, tmean]
history: 1460
horizon: 0
