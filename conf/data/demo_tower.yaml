# Two years of a simulated flux tower's half hours, with gaps, made on first use. true_nee is nee without the gaps.
defaults:
  - series
  - _self_

source: demo_tower
targets: [nee]
forcings: [sw_in, ta, vpd]
gaps: true
