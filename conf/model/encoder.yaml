# @package _global_
# A transformer encoder, for series at sites or for documents.
defaults:
  - /_transformer@model
  - /_framing@model
  - _self_

model:
  kind: encoder
  width: ${summarised:null,64}
  heads: ${summarised:${either:${.kv_heads},1},4}
  multiplier: ${summarised:0.5,null}
  multiple_of: ${summarised:16,32}
  depth: ${summarised:1,2}
  dropout: ${summarised:0.0,0.1}
  patch: ${summarised:null,4}
  readout: null

trainer:
  max_steps: ${budget:${summarised:null,1000}}
