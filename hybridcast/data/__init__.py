"""The path from a tidy Dataset to batches: caching, splits, windows, scaling and the datamodules."""
