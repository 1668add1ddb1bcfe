# @package _global_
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
  patch: ${summarised:null,4}  # steps; on maps, cells: a side, [rows,columns] or [steps,rows,columns]
  max_tokens: null  # on maps

trainer:
  max_steps: ${budget:${summarised:null,1000}}
