# @package _global_
# A well's head from snow, soil moisture and three linear reservoirs, at daily steps.
physics:
  kind: aquifer
  parameters:
    tt: {kind: site}
    cfmax: {kind: site}
    fc: {kind: site}
    beta: {kind: site}
    pet_factor: {kind: site}
    uptake: {kind: site}
    fast_time: {kind: site}
    medium_time: {kind: site}
    slow_time: {kind: site}
    fast_gain: {kind: site}
    medium_gain: {kind: site}
    slow_gain: {kind: site}
    soil_gain: {kind: site}
    level: {kind: site}
    drain_level: {kind: site}
    drain_slope: {kind: site}
    correction: {kind: fixed}  # make it neural, for what the weather doesn't explain

data:
  history: 1095
  warmup: 545
