"""Transformers and hybrid models for geoscience forecasting."""
