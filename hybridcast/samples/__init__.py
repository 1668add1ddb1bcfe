"""Images, documents and sentence pairs: data without a time axis, on the same layers, trainer and commands."""
