# The curves, scores and figures also go to Weights & Biases.
kind: wandb
project: hybridcast
entity: null
name: null
group: null
tags: []
offline: false
artifacts: false
