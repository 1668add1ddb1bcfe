# @package _global_
# Translates short sentences from English to German.
defaults:
  - override /model: seq2seq
  - override /data: translation
  - _self_

data:
  path: ${oc.env:HYBRIDCAST_DATA,data}/text/deu-eng.zip
  max_words: 6

model:
  dropout: 0.0

trainer:
  max_steps: ${budget:1500}
