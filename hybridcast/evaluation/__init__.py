"""Scoring a model beside its baselines, and judging the result."""
