"""Settings, errors, units, time axes, grids and the other basics that every package uses."""
