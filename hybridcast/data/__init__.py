"""Files to tidy xarray, to windows, to tensors."""
