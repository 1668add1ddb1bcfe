# @package _global_
# Submits the runs as one SLURM job array. Every key of hydra-submitit-launcher's is here: see --cfg hydra.
defaults:
  - submitit_slurm@hydra.launcher
  - _self_

hydra:
  mode: MULTIRUN
  launcher:
    _target_: hydra_plugins.hybridcast_plugins.Slurm
    name: hybridcast
    partition: null
    account: null
    timeout_min: 240
    mem_gb: null  # on each node
    cpus_per_task: null
    setup: []  # shell lines that run first, such as 'module load cuda'
    nodes: 0  # 0 follows trainer.num_nodes
    tasks_per_node: 0  # 0 follows trainer.devices
    gpus_per_node: null  # null is one a task with trainer.accelerator=gpu, and else none
    signal_delay_s: 120  # this long before its time limit, a job saves and is requeued
    max_num_timeout: 20  # at most this often
    submitit_folder: ${hydra.sweep.dir}/slurm
    stderr_to_stdout: true
