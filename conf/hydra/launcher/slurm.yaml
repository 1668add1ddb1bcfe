# @package _global_
# Submits the runs to SLURM, as one job array. `--cfg hydra` lists further keys, which are those of
# hydra-submitit-launcher.
defaults:
  - submitit_slurm@hydra.launcher
  - _self_

hydra:
  mode: MULTIRUN
  launcher:
    _target_: hydra_plugins.hybridcast_plugins.Slurm
    #: The name of the jobs.
    name: hybridcast
    #: The partition to submit to.
    partition: null
    #: The account to charge.
    account: null
    #: The time limit of a job, in minutes.
    timeout_min: 240
    #: The memory for each node, in GB. `null` is SLURM's default.
    mem_gb: null
    #: The number of CPUs for each task. `null` is SLURM's default.
    cpus_per_task: null
    #: Lines of shell that run before training, such as `["module load cuda"]`.
    setup: []
    #: The number of nodes. 0 follows `trainer.num_nodes`.
    nodes: 0
    #: The number of tasks on each node. 0 follows `trainer.devices`.
    tasks_per_node: 0
    #: The number of GPUs on each node. `null` is one for each task with `trainer.accelerator=gpu`, and otherwise none.
    gpus_per_node: null
    #: This many seconds before its time limit, a job saves a checkpoint and is requeued.
    signal_delay_s: 120
    #: How often a job may be requeued.
    max_num_timeout: 20
    #: The folder for the jobs' logs.
    submitit_folder: ${hydra.sweep.dir}/slurm
    #: Whether a job's errors go into the same log as its output.
    stderr_to_stdout: true
