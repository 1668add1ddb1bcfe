# Four years of simulated hourly respiration, made on first use.
defaults:
  - series
  - _self_

source: demo_respiration
q10: 1.5  # the truth
seed: 0  # of the weather and the noise
targets: [respiration]
forcings: [temperature, light, light_trend]
history: 24
horizon: 0
warmup: 0
