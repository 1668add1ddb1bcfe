# @package _global_
# The type of a storm event, from its narrative. The events of one episode stay in one split.
defaults:
  - override /model: encoder
  - override /data: documents
  - _self_

data:
  path: ${oc.env:HYBRIDCAST_DATA,data}/text/StormDetails_2025.csv.gz
  inputs: [EVENT_NARRATIVE]
  targets: [EVENT_TYPE]
  group: EPISODE_ID
  classes: 10
  vocabulary: 16000
  max_tokens: 128
  batch_size: 64

model:
  width: 16
  depth: 1
  heads: 2
  multiple_of: 16
  dropout: 0.4
  shortcut: true

optimizer:
  kind: muon
  lr: 0.01
  weight_decay: ${decoupled:0.5}

trainer:
  max_steps: ${budget:400}
