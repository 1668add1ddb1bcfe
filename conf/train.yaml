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
compile: auto  # true, false, or auto: where it pays
recompute: false  # activation checkpointing: less memory, for a third more arithmetic
rivals: [linear, trees]  # the baselines that are fitted on the model's inputs; [] fits none
report: true  # write report.html and figures/
resume: null  # the folder of a run to go on with
checkpoint_minutes: 5.0  # last.ckpt is written at least this often
init_from: null  # a checkpoint to fine-tune
freeze: []  # parts of the network that keep their weights, such as [embedding,encoder]
trust_checkpoint: false

data:
  path: null
  targets: null
  diagnostics: []
  inputs: []
  forcings: []
  statics: []
  categories: []  # statics whose numbers are codes of classes. One that holds text is a category anyway
  legends: {}  # what a static's codes stand for, as in cover: {1: forest, 2: grass}; modis is MODIS's numbering of IGBP
  gaps: false  # true fills the gaps of series. A list, such as [6h,10d], also sets the lengths that are scored
  step: null
  coarsen: {}
  accumulation: {}  # the time that each value of a variable is the total of, as in tp: 1h; or running
  stamp: {}  # where in its period a value's time lies: start, middle or end; for one variable, as in rain: end
  time_origin: null  # the date that times count from, where the files don't say
  quality: {}
  ustar_threshold: null  # in m/s, or auto: at flux towers, targets that were measured in calmer air are left out
  transform: {}
  anomalies: null  # true: model departures from training's seasonal cycle and trend; seasonal: keep the trend; or [NAME]
  bounds: {}
  direct: {}
  thresholds: {}
  trajectories: null  # what tells runs of maps apart, if not the usual: names, a dimension or an attribute; or false
  regions: null  # boxes that are scored apart: [tropics,europe], or regions.NAME.latitude=[30,45] and so on
  legacy_reading: false  # true reads and resamples the files as version 0.1.0 did
  calendar: true
  start_hours: null
  split:
    train: null  # [first,last]; several periods: [[1980,1989],[2003]]; or trajectories: [historical,ssp585]
    val: null
    test: null
    table: null  # a file of each site's own train_start, train_end, test_start and test_end
    by: null  # time or site; of maps, also member, scenario, model or trajectory
    block: null  # deal time in blocks, such as 30D or 1year
    group: null  # an attribute; sites that share it stay together
    distance_km: null  # sites this near each other stay together
    folds: null
    fold: 0  # the one to test on, or all
    refit: false  # afterwards, train once more on all the data
  batch_size: null
  workers: null  # loader processes; null is none on a CPU, and a few for a GPU
  cache: null  # the folder for decoded data; null is $HYBRIDCAST_CACHE, or the user's cache folder
  keep_free_gb: 1.0  # disk space that the cache must leave
  max_cache_gb: null  # beyond it the least recently used entries go; null is the last limit given, at first 50

model:
  members: 1  # more make an ensemble, which trains on the fair CRPS

ensemble:
  start: 0.5  # the share of the run that trains without noise, on loss.kind
  samples: 4  # members of each training sample
  lr_factor: 0.3  # of the learning rate, once there is noise

loss:
  # mse, mae, huber, nse, nse_huber, nse_window, kge, quantile, or module.function. auto is quantile in post-processing
  kind: ${archived:auto,${summarised:nse_huber,mse}}
  kinds: {}  # another for some targets
  weights: {}
  quantiles: [0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95]

optimizer:
  kind: muon  # adamw, or a class such as torch.optim.SGD
  lr: 4.0e-3
  weight_decay: ${decoupled:${summarised:0.3,0.1}}  # 0 for other optimisers than Muon and AdamW
  warmup: 0.03  # shares of the run
  decay: 0.7
  averaging: ${summarised:0.12,0.0}  # the weights that are kept are a mean over this share of the steps so far

scheduler:
  kind: null  # a class of torch.optim.lr_scheduler, in the place of optimizer.warmup and optimizer.decay

task:
  kind: null  # your own LightningModule, as module.Class

early_stopping:
  patience: null  # validations without a gain
  min_delta: 0.0

hydra:
  output_subdir: null
  job:
    name: train
  run:
    dir: ${fresh:runs/${now:%Y-%m-%d_%H-%M-%S}_${hydra:runtime.choices.model}_${hydra:runtime.choices.data}}
  sweep:
    dir: ${fresh:runs/${now:%Y-%m-%d_%H-%M-%S}_sweep}
