# Four years of simulated hourly respiration. It needs no files.
defaults:
  - series
  - _self_

source: demo_respiration
q10: 1.5
seed: 0
targets: [respiration]
forcings: [temperature, light, light_trend]
history: 24
horizon: 0
warmup: 0
