"""One file a command: config in, objects built, one call. Only these and `cli` know Hydra."""
