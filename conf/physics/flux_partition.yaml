# Daily net exchange, as respiration minus light-use efficiency × radiation.
kind: flux_partition
parameters:
  rb: {kind: neural}
  lue_max: {kind: neural}
  q10: {kind: global}
  half_saturation: {kind: global}
