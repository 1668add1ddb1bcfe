"""Running a trained model on new data, and writing its forecasts."""
