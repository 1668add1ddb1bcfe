"""The simple forecasts that a model is scored beside. Every module here is searched for them."""
