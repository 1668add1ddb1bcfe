"""Carrying trained weights over to other variables and other grids, for `init_from`."""
