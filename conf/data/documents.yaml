# @package _global_
# Texts in the column data.inputs of a table, with their classes in the column data.targets.
defaults:
  - /_samples@data
  - _self_

data:
  source: documents
  group: null  # a column whose rows stay in one split
  classes: null  # how many of the commonest to keep, or their names
  vocabulary: 2000
  max_tokens: 128
  encoding: utf-8

model:
  patch: null
