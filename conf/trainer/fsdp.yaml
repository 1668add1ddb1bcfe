# Several devices, each of which keeps only its share of the weights and of the optimiser's state.
defaults:
  - ddp
  - _self_

strategy: fsdp
