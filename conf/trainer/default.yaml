# Lightning's own arguments; any other takes a plus. The model's preset sets a budget of steps.
accelerator: auto
devices: 1  # on each node
num_nodes: 1
strategy: auto
precision: null  # null picks bfloat16 where the hardware gains by it
max_steps: null
max_epochs: null
max_time: null  # DD:HH:MM:SS
val_check_interval: null  # null gives about ten validations a run
check_val_every_n_epoch: null
limit_train_batches: null
limit_val_batches: null
accumulate_grad_batches: 1
gradient_clip_val: 1.0
num_sanity_val_steps: 0
log_every_n_steps: 10
deterministic: null
enable_progress_bar: true
