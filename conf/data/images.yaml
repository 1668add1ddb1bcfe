# @package _global_
# Images, in a folder for each class.
defaults:
  - /_samples@data
  - _self_

data:
  source: images
  size: null  # a side, or [rows,columns]; null is the commonest
  augment: true  # train on random mirrorings and quarter turns
  classes: null  # how many of the commonest to keep, or their names

model:
  patch: null
  stem: [16, 32, 64]
