import shutil

import numpy as np
import pytest

from tests import running, synthetic


@pytest.fixture(scope="session")
def map_page(tmp_path_factory, isolated_environment):
    """An ensemble of simulated maps with a hole, whose names and units are HTML and broken mathtext."""
    folder, maps = tmp_path_factory.mktemp("map_page"), synthetic.maps(steps=200)
    maps["msl"][:, 1, 2] = float("nan")
    maps["msl"].attrs |= {"units": "a$b^{$", "long_name": '"><img src=missing.png>'}
    maps[["msl"]].rename(msl="<script>").to_zarr(folder / "data.zarr", zarr_format=2)
    running.train(folder / "run", folder / "data.zarr", f"{running.MAPS} model.members=3 report=true", 24)
    return folder / "run"


@pytest.fixture(scope="session")
def event_page(tmp_path_factory, isolated_environment):
    """Rain with a threshold, on a Lambert grid over the North Sea."""
    folder, maps = tmp_path_factory.mktemp("event_page"), synthetic.maps()
    rain = ((maps["t2m"] - 280).clip(0) / 1000).rename(latitude="y", longitude="x")
    rain = rain.assign_coords(y=("y", 2e5 * np.arange(5), {"units": "m"}), x=("x", 2e5 * np.arange(8), {"units": "m"}))
    rain.attrs = {"units": "m", "grid_mapping": "crs"}
    projection = {
        "grid_mapping_name": "lambert_conformal_conic",
        "standard_parallel": [45.0, 55.0],
        "longitude_of_central_meridian": -8.0,
        "latitude_of_projection_origin": 52.0,
    }
    path = running.saved(rain.to_dataset(name="tp").assign(crs=((), 0, projection)), folder / "data.nc")
    running.train(folder / "run", path, f"{running.MAPS} data.horizon=1 data.thresholds.tp=0.002 report=true", 2)
    return folder / "run"


@pytest.fixture(scope="session")
def quantile_page(tmp_path_factory, isolated_environment):
    """What `evaluate` says of quantiles at named sites, whose records differ in length."""
    folder, data = tmp_path_factory.mktemp("quantile_page"), synthetic.sites(ids=["007", "birch", "cedar"])
    data = data.assign_coords(station_name=("site", ["<b>Bond</b> River near a Long-Named Town", "Birch Creek", ""]))
    for name in ("flow", "level", "rain", "wind"):
        data[name][0, 120:] = np.nan
    path = running.saved(data, folder / "data.nc")
    running.train(folder / "run", path, f"model=lstm {running.FORECAST} loss.kind=quantile", 2)
    running.succeed("evaluate report=true", f"checkpoint={folder / 'run'}", f"output={folder / 'again'}")
    return folder / "again"


@pytest.fixture(scope="module")
def browser():
    """Chromium, in which no host's name resolves."""
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("no chromium is installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND"])
