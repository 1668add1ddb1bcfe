# @package _global_
# What model=vit and model=unet share. Sizes that are null follow the data.
model:
  levels: ${default_levels:}  # widths of the convolutional levels, from the finest. [] is the plain vision transformer
  level_depth: null  # residual blocks at each level but the finest, on the way down and up
  shifts: null  # move the patches about in training; null: on a short record
  climatology: ${levelled:true,null}  # show the network the normals, and predict the departure from them

compile: ${levelled:false,auto}

ensemble:
  start: ${levelled:0.85,0.5}
  samples: ${levelled:2,4}
  rollout_start: ${levelled:0.2,null}  # rollout.start, once there is noise; null is the same as before
  detail: ${levelled:0.5,0.0}  # the weight of the CRPS of the small scales
  inflate: ${levelled:true,false}  # fit the spread of members, or of several checkpoints, to the errors on validation

optimizer:
  lr: ${levelled:3.0e-3,6.0e-3}
  weight_decay: ${decoupled:${levelled:0.3,0.4}}
  averaging: ${levelled:0.1,0.0}

rollout:
  steps: 4
  longest: 12  # for the last fifth of the rollouts, where data.horizon is as long
  start: ${levelled:0.85,0.65}  # the share of the run that trains on single steps
  relaxation: 40  # steps over which a drift is taken back, beyond the rollouts of training; null for none
  conserve: {}  # variables that keep their area's mean or total, as in msl: mean

trainer:
  max_steps: ${budget:${levelled:3000,2800}}
  max_epochs: ${budget:${levelled:30,60}}
