# @package _global_
# A transformer with an encoder and a decoder, which forecasts the whole horizon in one pass. It takes series, maps or
# sentences.
defaults:
  - /_transformer@model
  - /_framing@model
  - _self_

model:
  kind: seq2seq
  width: ${summarised:null,64}
  heads: ${summarised:${either:${.kv_heads},1},4}
  multiplier: ${summarised:0.5,null}
  multiple_of: ${summarised:16,32}
  depth: ${summarised:1,2}
  dropout: ${summarised:0.0,0.1}
  patch: ${summarised:null,${windowed:null,4}}
  window: auto
  max_tokens: null

trainer:
  max_steps: ${budget:${summarised:null,1000}}
