# @package _global_
# Each well's head by three aquifer models side by side. A network adds the season, and the river where there is one.
defaults:
  - /_groundwater
  - override /model: hybrid
  - override /data: wells
  - override /physics: aquifer
  - _self_

data:
  batch_size: 20
  identify_sites: true

model:
  network: {kind: mlp, width: 32, depth: 2}

physics:
  components: 3
  parameters:
    correction:
      kind: neural
      predictors: [site, time_of_year, stage, "stage:4", "stage:16", "stage:48", "stage:128"]

optimizer:
  kind: adamw
  lr: 0.02
  averaging: 0.2

trainer:
  max_steps: ${budget:200}
