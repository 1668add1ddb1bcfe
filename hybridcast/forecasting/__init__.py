"""Using a trained model on new files."""
