"""The simple forecasts that a model is scored beside."""
