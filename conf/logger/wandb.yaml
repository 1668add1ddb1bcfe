kind: wandb
project: hybridcast
entity: null
name: null  # null is the folder's
group: null  # null is the sweep's folder
tags: []
offline: false  # it is offline anyway without a key, or with WANDB_MODE=offline
artifacts: false  # upload model.ckpt
