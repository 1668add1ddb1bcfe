# @package _global_
# HBV with a learned factor on precipitation.
defaults:
  - hbv
  - _self_

physics:
  kind: hbv_corrected
  parameters:
    precipitation_factor: {kind: site}
