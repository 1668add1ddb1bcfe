# @package _global_
# A table of texts to classify. `data.inputs` names the column of the texts, and `data.targets` that of the classes.
defaults:
  - /_samples@data
  - _self_

data:
  source: documents
  group: null
  classes: null
  vocabulary: 2000
  max_tokens: 128
  encoding: utf-8

model:
  patch: null
