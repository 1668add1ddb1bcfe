import numpy as np
import pytest
import xarray as xr


@pytest.fixture
def weather():
    """Makes a Dataset that is already in the tidy orientation: `t2m`, and `z` on two levels."""

    def make(seed=0, steps=6, latitude=(-40.0, -10, 20, 50), longitude=(0.0, 60, 120, 180, 240, 300)):
        random = np.random.default_rng(seed)
        shape = (len(latitude), len(longitude))
        return xr.Dataset(
            {
                "t2m": (("time", "lat", "lon"), random.normal(280, 9, (steps, *shape)).astype("f4"), {"units": "K"}),
                "z": (
                    ("time", "level", "lat", "lon"),
                    random.normal(5e4, 900, (steps, 2, *shape)).astype("f4"),
                    {"units": "m**2 s**-2"},
                ),
            },
            {
                "time": xr.date_range("2000-01-01", periods=steps, freq="6h", unit="ns"),
                "level": ("level", [500, 850], {"units": "hPa"}),
                "lat": list(latitude),
                "lon": list(longitude),
            },
        )

    return make
