# What the commands that start from a checkpoint share. Hydra makes no folder for them.
checkpoint: null
trust_checkpoint: false
data:
  path: null

hydra:
  output_subdir: null
  run:
    dir: .
