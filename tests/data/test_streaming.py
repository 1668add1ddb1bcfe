"""What is held at once doesn't grow with the data. Blocks are made small, so that small data takes many."""

import shutil
import tracemalloc

import numpy as np
import pytest
import torch
import xarray as xr

from hybridcast.core.settings import Settings, parse
from hybridcast.io.maps.tidy import grid
from hybridcast.training.preparation import make_task, read_data
from tests import running, synthetic

SHAPE, SHORT, LONG = (128, 192), 16, 64
LINE = "model=vit data=grid model.heads=2 model.patch=32 data.history=1 data.horizon=1"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streaming")
    for steps in (SHORT, LONG):
        noise = np.random.default_rng(0).standard_normal((steps, *SHAPE), np.float32)
        coords = {"time": xr.date_range("2001", periods=steps), "lat": range(SHAPE[0]), "lon": range(SHAPE[1])}
        xr.Dataset({"t2m": (("time", "lat", "lon"), noise)}, coords).to_netcdf(folder / f"{steps}.nc")
    shutil.copy(folder / f"{SHORT}.nc", folder / "first.nc")
    running.train(folder / "run", folder / "first.nc", LINE, steps=1)
    return folder


def preparing(path, run):
    data = {"source": "grid", "path": str(path), "history": 1, "horizon": 1, "cache": "cache"}
    model = {"kind": "vit", "width": 16, "depth": 1, "heads": 2}
    make_task(read_data(parse(Settings, {"data": data, "model": model, "trainer": {"max_steps": 1}})))


def scoring(path, run):
    running.succeed(f"evaluate checkpoint={run} data.path={path} output={path.stem}")


def predicting(path, run):
    running.succeed(f"predict checkpoint={run} data.path={path} starts=all output={path.stem}.nc")


def reading_whole(path, run):
    grid([str(path)], None).compute()


@pytest.mark.parametrize("job", [preparing, scoring, predicting, reading_whole])
def test_four_times_the_steps_need_no_more_arrays(folder, here, monkeypatch, job):
    """tracemalloc sees NumPy's arrays. Reading all the steps at once is the control, which must show as growth."""
    values = 4 * SHAPE[0] * SHAPE[1]
    for name in ("data.store.BLOCK_VALUES", "data.decoding.BLOCK_VALUES", "inference.assembly.BATCH_VALUES"):
        monkeypatch.setattr(f"hybridcast.{name}", values)
    monkeypatch.setattr("hybridcast.data.autocorrelation.BLOCK_VALUES", values)
    for name in ("io.maps.joining.CHUNK_BYTES", "inference.assembly.CHUNK_BYTES"):
        monkeypatch.setattr(f"hybridcast.{name}", 4 * values)
    peaks = []
    job(folder / "first.nc", folder / "run")  # It imports modules.
    for steps in (SHORT, LONG):
        tracemalloc.start()
        try:
            job(folder / f"{steps}.nc", folder / "run")
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    growth = (peaks[1] - peaks[0]) / (4 * (LONG - SHORT) * SHAPE[0] * SHAPE[1])
    assert growth > 0.9 if job is reading_whole else growth < 0.3


@pytest.mark.parametrize("tile", [None, [3, 4]])
def test_two_workers_give_the_batches_of_none_from_chunked_netcdf(tile):
    dataset = synthetic.maps(steps=60)
    for variable in dataset.values():
        variable.encoding = {"zlib": True, "chunksizes": (16, 3, 4)}
    _, alone = running.prepared(dataset, tile=tile, batch_size=8)
    _, helped = running.prepared(dataset, tile=tile, batch_size=8, workers=2)
    expected, loader = list(alone.train_dataloader()), helped.train_dataloader()
    assert loader.num_workers == 2
    assert len(expected) > 2
    found, expected = (
        [batch._replace(coordinates=batch.coordinates.valid_times) for batch in batches]
        for batches in (loader, expected)
    )
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
