# Several devices, each of which has the whole model and a part of every batch.
defaults:
  - default
  - _self_

strategy: ddp
devices: auto
num_nodes: null
