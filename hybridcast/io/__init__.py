"""Readers that turn files into tidy xarray Datasets, or into collections of images and texts."""
