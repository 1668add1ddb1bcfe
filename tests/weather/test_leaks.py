"""No forecast, of a model or a baseline, depends on a later run or a later observation.

Each test also spoils what may be seen, which must change the forecast. So it would notice an archive that goes unused.
"""

import numpy as np
import pytest
import torch
import xarray as xr

from hybridcast.evaluation.base import ScoringOptions
from hybridcast.evaluation.windows import WindowEvaluation
from hybridcast.inference.window_inputs import WindowInputs
from hybridcast.tasks import checkpoint
from hybridcast.tasks.base import Task
from tests import running, synthetic
from tests.running import saved
from tests.tasks.hybrid.basins import HBV, basins, hybrid
from tests.weather.archives import RECORDS, noisy

START = RECORDS["time"].to_numpy()[380]


def spoiled(dataset, dim, after):
    """Change every value that lies after a time."""
    changed = {name: each.where(each[dim] <= after, each + 7) for name, each in dataset.items() if dim in each.dims}
    return dataset.assign({name: each.assign_attrs(dataset[name].attrs) for name, each in changed.items()})


def forecasts(task, observed, archive, start, folder, delay):
    """Return what the model and each of its baselines forecast from one start."""
    options = {"forecasts": {"path": str(saved(archive, folder / "archive.nc")), "delay": delay}}
    with WindowInputs.open(task, observed, options) as inputs, inputs.scored_windows() as (store, windows, _):
        windows = windows[store.index.time_axis.dates(store.index.times[windows.last_seen]) == start]
        evaluation = WindowEvaluation(task, store, windows, "all", inputs.settings, ScoringOptions())
        ((_, predictions),) = evaluation.batches()
    return {name: each.realizations for name, each in predictions.items()}


def assert_no_leak(task, observed, archive, start, folder, reading, delay=0):
    """Check all forecasts. Those that are `reading` the weather must follow the last run that is delivered."""
    last_run = start - np.timedelta64(delay, "h")
    clean, later, seen = (
        forecasts(task, *inputs, start, folder, f"{delay}h")
        for inputs in [
            (observed, archive),
            (spoiled(observed, "time", start), spoiled(archive, "issue_time", last_run)),
            (observed, spoiled(archive, "issue_time", last_run - np.timedelta64(1, "s"))),
        ]
    )
    assert all(each.isfinite().all() for each in clean.values())
    torch.testing.assert_close(later, clean, rtol=0, atol=0)
    assert {name for name in clean if not torch.equal(seen[name], clean[name])} == reading
    assert "persistence" in clean


@pytest.mark.parametrize("delay", [0, 48])
def test_a_network_and_its_baselines_see_nothing_later(weather_run, tmp_path, delay):
    task = checkpoint.load(weather_run / "model.ckpt", Task)
    archive = xr.load_dataset(weather_run.parent / "archive.nc", decode_timedelta=True)
    recent = RECORDS.isel(time=slice(360, None))
    assert_no_leak(task, recent, archive, START, tmp_path, {"model", "linear", "trees"}, delay)


def test_a_forcing_that_the_archive_lacks_is_not_the_later_observation(tmp_path):
    task, _ = running.prepared(RECORDS, forcings=["rain", "wind"])
    archive = noisy(RECORDS["rain"], leads=(1, 2))
    assert_no_leak(running.stirred(task), RECORDS, archive, START, tmp_path, {"model"})


def test_a_rollout_of_maps_sees_nothing_later(tmp_path):
    maps = synthetic.maps()
    task, _ = running.prepared(maps, targets=["msl"], forcings=["t2m"])
    archive = noisy(maps["t2m"], members=2, noise=0.01, step="6h")
    assert_no_leak(running.stirred(task), maps, archive, maps["time"].to_numpy()[100], tmp_path, {"model"})


def test_a_hybrid_and_its_baselines_see_nothing_later(tmp_path):
    task, _ = hybrid(f"{HBV} data.horizon=3")
    archive, start = noisy(basins()["prcp"] + 1, members=2), np.datetime64("2015-07-10", "s")
    assert_no_leak(task, basins(), archive, start, tmp_path, {"model", "open_loop", "process"})


def test_a_blend_sees_nothing_later(weather_run, tmp_path):
    files = weather_run.parent
    line = f"model=auto {running.FORECAST} data.forecasts={files / 'archive.nc'} rivals=[linear]"
    running.train(tmp_path / "run", files / "data.nc", line, 4)
    task = checkpoint.load(tmp_path / "run" / "model.ckpt", Task)
    archive = xr.load_dataset(files / "archive.nc", decode_timedelta=True)
    assert_no_leak(task, RECORDS, archive, START, tmp_path, {"model", "linear"})
