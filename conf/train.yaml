# The defaults of `hybridcast train`, which the presets change. docs/reference/ describes every key.
defaults:
  - _self_
  - trainer: default
  - logger: csv
  - model: vit
  - data: demo
  - physics: null
  - experiment: null
  - override hydra/help: train
  - override hydra/sweeper: grid
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
compile: auto
recompute: false
rivals: [linear, trees]
report: true
resume: null
checkpoint_minutes: 5.0
init_from: null
freeze: []
trust_checkpoint: false

data:
  path: null
  targets: null
  diagnostics: []
  inputs: []
  forcings: []
  statics: []
  categories: []
  legends: {}
  gaps: false
  step: null
  coarsen: {}
  accumulation: {}
  stamp: {}
  time_origin: null
  quality: {}
  ustar_threshold: null
  transform: {}
  anomalies: null
  bounds: {}
  direct: {}
  thresholds: {}
  trajectories: null
  regions: null
  legacy_reading: false
  calendar: true
  start_hours: null
  split:
    train: null
    val: null
    test: null
    table: null
    by: null
    block: null
    group: null
    distance_km: null
    folds: null
    fold: 0
    refit: false
  batch_size: null
  workers: null
  cache: null
  keep_free_gb: 1.0
  max_cache_gb: null

model:
  members: 1

ensemble:
  start: 0.5
  samples: 4
  lr_factor: 0.3

loss:
  kind: ${archived:auto,${summarised:nse_huber,mse}}
  kinds: {}
  weights: {}
  quantiles: [0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95]

optimizer:
  kind: muon
  lr: 4.0e-3
  weight_decay: ${decoupled:${summarised:0.3,0.1}}
  warmup: 0.03
  decay: 0.7
  averaging: ${summarised:0.12,0.0}

scheduler:
  kind: null

task:
  kind: null

early_stopping:
  patience: null
  min_delta: 0.0

hydra:
  output_subdir: null
  job:
    name: train
  run:
    #: The folder of the run. By default it is a new one in `runs/`, named for the time, the model and the data.
    dir: ${fresh:runs/${now:%Y-%m-%d_%H-%M-%S}_${hydra:runtime.choices.model}_${hydra:runtime.choices.data}}
  sweep:
    #: The folder of a sweep, which holds a numbered folder for each run. By default it is a new one in `runs/`.
    dir: ${fresh:runs/${now:%Y-%m-%d_%H-%M-%S}_sweep}
