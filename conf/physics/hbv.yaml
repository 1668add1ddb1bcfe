# @package _global_
# The HBV rainfall-runoff model at daily steps, with snow, soil moisture, two stores and routing.
physics:
  kind: hbv
  parameters:
    tt: {kind: site}
    cfmax: {kind: site}
    cfr: {kind: global}
    cwh: {kind: global}
    fc: {kind: site}
    beta: {kind: site}
    lp: {kind: site}
    pet_factor: {kind: site}
    perc: {kind: site}
    uzl: {kind: site}
    k0: {kind: site}
    k1: {kind: site}
    k2: {kind: site}
    routing_shape: {kind: site}
    routing_time: {kind: site}

data:
  history: 730
  warmup: 365
