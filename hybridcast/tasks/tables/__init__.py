"""The tasks and the rivals for tables without time."""
