# One GPU. On SLURM, the job asks for it.
defaults:
  - default
  - _self_

accelerator: gpu
