"""Joining a process model to the data and to the networks that set its parameters."""
