import shutil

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


@pytest.fixture(scope="module")
def browser():
    """Chromium, in which no host's name resolves."""
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("no chromium is installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND"])
