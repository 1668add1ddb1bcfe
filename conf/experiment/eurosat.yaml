# @package _global_
# Classifies the land cover of Sentinel-2 images.
defaults:
  - override /model: vit_scalar
  - override /data: images
  - _self_

data:
  path: ${oc.env:HYBRIDCAST_DATA,data}/eurosat

model:
  width: 64
  depth: 2

trainer:
  max_steps: ${budget:1400}
