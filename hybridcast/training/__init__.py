"""Fitting a task: the trainer, its schedule, and what a run leaves in its folder."""
