"""Training a task: the trainer, its callbacks and processes, and the files that a run writes."""
