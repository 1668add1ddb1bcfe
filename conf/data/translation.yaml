# @package _global_
# Pairs of sentences. Each line has a sentence, a tab and its translation.
defaults:
  - /_samples@data
  - _self_

data:
  source: translation
  max_words: null
  vocabulary: 4000
  max_tokens: 64
  encoding: utf-8
  batch_size: 64

model:
  patch: null
  width: 128
