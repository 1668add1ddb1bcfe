# @package _global_
# On each line a sentence, a tab and its translation.
defaults:
  - /_samples@data
  - _self_

data:
  source: translation
  max_words: null  # leave out longer sentences
  vocabulary: 4000
  max_tokens: 64
  encoding: utf-8
  batch_size: 64

model:
  patch: null
  width: 128
