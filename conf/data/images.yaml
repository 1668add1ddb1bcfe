# @package _global_
# Images to classify, in a folder for each class.
defaults:
  - /_samples@data
  - _self_

data:
  source: images
  size: null
  augment: true
  classes: null

model:
  patch: null
  stem: [16, 32, 64]
