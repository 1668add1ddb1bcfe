"""Every address here is a loopback port that the test itself holds."""

import re
import socket
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import xarray as xr

from hybridcast.core.errors import UserError
from hybridcast.io import paths
from hybridcast.io.maps.download import locate_era5, locate_weatherbench
from hybridcast.io.maps.tidy import grid
from tests.running import TINY, read_scores, refusal, succeed

WAYS_ON = r"data\.path=.*data/README\.md.*data=demo"


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if status := self.server.faults.get(self.path.removeprefix("/era5.zarr/")):
            self.send_error(status)
        else:
            super().do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Laid out like WeatherBench 2's."""
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("served")
    surface, aloft = ("time", "longitude", "latitude"), ("time", "level", "longitude", "latitude")
    dataset = xr.Dataset(
        {name: (surface, random.random((350, 6, 4), "f4")) for name in ("mean_sea_level_pressure", "2m_temperature")}
        | {name: (aloft, random.random((350, 3, 6, 4), "f4")) for name in ("geopotential", "temperature")},
        {
            "time": xr.date_range("2020-11-01", periods=350, freq="6h", unit="ns"),
            "level": [500, 700, 850],
            "longitude": np.arange(0.0, 360, 60),
            "latitude": [-67.5, -22.5, 22.5, 67.5],
        },
    )
    dataset.chunk(time=100).to_zarr(folder / "era5.zarr", zarr_format=2, consolidated=True)
    dataset.to_netcdf(folder / "era5.nc")
    return folder, dataset.transpose(..., "latitude", "longitude")


@pytest.fixture(autouse=True)
def empty_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def server(store):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=store[0])) as server:
        server.asked, server.faults = [], {}
        server.url = f"http://127.0.0.1:{server.server_port}/era5.zarr"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_era5_is_downloaded_once(server, store, tmp_path, monkeypatch):
    monkeypatch.setenv("HYBRIDCAST_DATA", str(tmp_path / "elsewhere"))
    files = locate_era5(server.url, True)
    assert all(file.startswith(str(tmp_path / "elsewhere" / "era5")) for file in files)
    tidy = grid(files, ["msl", "t2m"])
    np.testing.assert_array_equal(tidy.t2m, store[1]["2m_temperature"])
    assert tidy.msl.units == "Pa"
    server.asked.clear()
    assert locate_era5(server.url, False) == files
    assert not server.asked


def test_weatherbench_says_its_size_and_keeps_two_levels(server, store, caplog):
    tidy = grid(locate_weatherbench(server.url, True), None)
    assert list(tidy) == ["geopotential_500", "temperature_850"]
    np.testing.assert_array_equal(tidy.temperature_850, store[1].temperature.sel(level=850, time=slice("2021-01-15")))
    assert "up to 175 kB to fetch" in caplog.text


@pytest.mark.parametrize("status", [404, 503])
def test_an_interrupted_download_never_passes_for_whole_and_resumes(server, store, status):
    server.faults["2m_temperature/2.0.0"] = status
    with pytest.raises(UserError, match="resumes"):
        locate_era5(server.url, True)
    with pytest.raises(UserError, match=rf"data\.download=false.*{WAYS_ON}"):
        locate_era5(server.url, False)
    server.faults.clear()
    server.asked.clear()
    tidy = grid(locate_era5(server.url, True), ["t2m"])
    assert [path[-5:] for path in server.asked if path.endswith(".0.0")] == ["2.0.0", "3.0.0"]
    np.testing.assert_array_equal(tidy.t2m, store[1]["2m_temperature"])


@pytest.mark.parametrize("listening", [False, True])
def test_a_port_that_refuses_or_never_answers_ends_it_soon(tmp_path, monkeypatch, listening):
    monkeypatch.setattr(paths, "CONNECT_SECONDS", paths.CONNECT_SECONDS / 10)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listening:
            port.listen()
        start = time.monotonic()
        with pytest.raises(UserError, match=f"can't be reached.*{WAYS_ON}"):
            locate_era5(f"http://127.0.0.1:{port.getsockname()[1]}/era5.zarr", True)
    assert time.monotonic() - start < 5
    assert not list(tmp_path.iterdir())


def test_an_address_with_no_store(server):
    with pytest.raises(UserError, match=r"no zarr store at data\.url"):
        locate_era5(server.url + "x", True)
    with pytest.raises(UserError, match=r"data\.path: can't read"):
        grid([server.url + "x"], None)


@pytest.mark.parametrize("suffix", [".zarr", ".nc"])
def test_data_path_may_be_a_url(server, store, suffix):
    url = server.url.removesuffix(".zarr") + suffix
    np.testing.assert_array_equal(grid([url], ["z_700"]).z_700, store[1].geopotential.sel(level=700))
    assert paths.fingerprint([url]) == paths.fingerprint([url + "/"])


def test_the_command_downloads_resumes_and_trains(server, tmp_path):
    line = (
        f"train {TINY} model=vit data=era5 data.url={server.url} data.horizon=4 trainer.max_steps=1 hydra.run.dir=run"
    )
    assert re.search(WAYS_ON, refusal(f"{line} data.download=false"))
    assert not server.asked
    server.faults["2m_temperature/2.0.0"] = 503
    assert "resumes" in refusal(line)
    server.faults.clear()
    outcome = succeed(line)
    assert "Resuming the download" in outcome.err
    assert "simulated" not in outcome.out.lower()
    server.asked.clear()
    succeed("predict checkpoint=run output=out.nc")
    assert not server.asked
    assert xr.load_dataset("out.nc")["2m_temperature"].units == "K"


def test_the_weatherbench_command_scores_two_levels_from_00_and_12_utc(server):
    dates = "data.split.train=2020-11 data.split.val=[2020-12-01,2020-12-10] data.split.test=[2020-12-11,2020-12-31]"
    line = f"train {TINY} data=weatherbench data.url={server.url} {dates} trainer.max_steps=1 hydra.run.dir=run"
    # Of the 65 starts whose 20 steps lie in the test period, the first and the last are at 18 UTC.
    assert "2020-12-31T18:00, 32 windows" in succeed(line).err
    scores = read_scores("run")["test", "model", :, "", 20, "rmse"]
    assert list(scores.index) == ["geopotential_500", "temperature_850"]


def test_with_no_network_the_command_names_the_ways_on(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        message = refusal(f"train data=era5 data.url=http://127.0.0.1:{closed.getsockname()[1]}/era5.zarr")
    assert re.search(WAYS_ON, message)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
