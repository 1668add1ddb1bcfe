# @package _global_
# What model=vit and model=unet share. Sizes that are null follow the data.
model:
  levels: ${default_levels:}
  level_depth: null
  shifts: null
  #: Whether the network is shown the normals of the training period, and predicts the departure from them.
  climatology: ${levelled:true,null}

compile: ${levelled:false,auto}

ensemble:
  start: ${levelled:0.85,0.5}
  samples: ${levelled:2,4}
  rollout_start: ${levelled:0.2,null}
  detail: ${levelled:0.5,0.0}
  inflate: ${levelled:true,false}

optimizer:
  lr: ${levelled:3.0e-3,6.0e-3}
  weight_decay: ${decoupled:${levelled:0.3,0.4}}
  averaging: ${levelled:0.1,0.0}

rollout:
  steps: 4
  longest: 12
  start: ${levelled:0.85,0.65}
  relaxation: 40
  conserve: {}

trainer:
  max_steps: ${budget:${levelled:3000,2800}}
  max_epochs: ${budget:${levelled:30,60}}
