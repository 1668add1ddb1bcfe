# One model on several devices, which share each batch between them.
defaults:
  - default
  - _self_

strategy: ddp
devices: auto  # on each node: SLURM's tasks, or else every GPU, or else 2 processes
num_nodes: null  # null is as many as SLURM gives, or else 1
