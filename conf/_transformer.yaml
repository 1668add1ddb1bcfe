# @package model
# The keys that every transformer has.
width: 128
depth: 4
heads: 4
kv_heads: null
rope: true
position: null  # a table added to the tokens: learned, sinusoidal or none. null suits it to the data
norm: rms  # or layer
feed_forward: swiglu  # or relu
multiplier: null
multiple_of: 32
bias: false
dropout: 0.0
layer_scale: null
