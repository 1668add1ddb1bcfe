"""Saying what files hold, and how to train on them. Nothing here imports torch, which would take seconds."""
