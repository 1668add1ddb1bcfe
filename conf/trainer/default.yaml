# One device, which is a GPU if there is one.
#: The kind of device: `cpu`, `gpu`, or `auto` for a GPU if there is one.
accelerator: auto
#: The number of devices on each node. `auto` is as many as SLURM has tasks, or else every GPU, or else two CPU
#: processes.
devices: 1
#: The number of nodes. `null` is as many as SLURM gives, or else 1.
num_nodes: 1
#: How several devices share the work: `auto`, `ddp`, `fsdp`, `ddp_find_unused_parameters_true`, or a `DDPStrategy` that
#: is named by its `_target_`.
strategy: auto
#: The precision of training, such as `32-true` or `bf16-mixed`. `null` picks bfloat16 where the hardware gains by it.
precision: null
#: Stop after this many steps. Each model's preset has a budget of steps, which may follow from the data. Any limit that
#: you give replaces that budget.
max_steps: null
#: Stop after this many passes through the training data.
max_epochs: null
#: Stop after this long, written as `DD:HH:MM:SS`.
max_time: null
#: The number of batches between validations. `null` validates about ten times in a run.
val_check_interval: null
#: The number of epochs between validations, if you prefer to count epochs.
check_val_every_n_epoch: null
#: The number or the share of batches that an epoch takes. `null` takes all.
limit_train_batches: null
#: The number or the share of batches that a validation takes.
limit_val_batches: null
#: The number of batches whose gradients add up to one step. It gives a larger batch in the same memory.
accumulate_grad_batches: 1
#: The norm at which gradients are clipped.
gradient_clip_val: 1.0
#: The number of validation batches that run before training, as a check.
num_sanity_val_steps: 0
#: The number of steps between two logged values of the training loss.
log_every_n_steps: 10
#: Whether torch must use deterministic algorithms.
deterministic: null
#: Whether to show a progress bar.
enable_progress_bar: true
