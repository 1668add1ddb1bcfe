"""The commands, which turn a command line into settings and run them. No other package imports Hydra."""
