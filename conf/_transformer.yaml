# @package model
# The keys that every transformer has.
width: 128
depth: 4
heads: 4
kv_heads: null
rope: true
position: null
norm: rms
feed_forward: swiglu
multiplier: null
multiple_of: 32
bias: false
dropout: 0.0
layer_scale: null
