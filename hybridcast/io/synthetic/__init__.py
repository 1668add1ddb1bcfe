"""Generators of the made-up data behind the demo presets."""
