# It takes all of train's keys, and Hydra makes no folder for it.
defaults:
  - train
  - _self_
  - override hydra/help: inspect

hydra:
  run:
    dir: .
