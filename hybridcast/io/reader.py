"""The types of reading some data's variables by name."""

from collections.abc import Callable, Collection

import xarray as xr

# The names of the variables to read. None stands for all of them.
Names = Collection[str] | None
# A function that reads the named variables into a tidy Dataset.
Reader = Callable[[Names], xr.Dataset]
