"""Readers of archives of outside forecasts."""
