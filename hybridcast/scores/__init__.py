"""Metrics that turn tensors into numbers."""
