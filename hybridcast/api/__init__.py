"""The Python interface to a trained model: `load`, `Forecaster` and `Predictor`."""
