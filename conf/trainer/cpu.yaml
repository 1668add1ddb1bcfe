# One CPU process, even if there is a GPU.
defaults:
  - default
  - _self_

accelerator: cpu
