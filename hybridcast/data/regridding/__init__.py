"""Regridding on reading: which grid a run's maps are brought onto, by which method, and when that is refused."""
