"""Intervals for a hybrid's global parameters, from its errors in training and their response to its weights."""
