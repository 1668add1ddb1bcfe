"""No forecast depends on a run that is issued after its start, or on a later observation."""

import numpy as np
import pytest
import torch
import xarray as xr

import hybridcast
from hybridcast.tasks import Task
from hybridcast.tasks.baselines.raw import Raw
from hybridcast.training.preparation import make_datamodule
from tests.postprocessing.conftest import MAPS, SITES
from tests.running import saved, stirred, whole_batch

START = {"station_run": np.datetime64("2002-04-20"), "grid_run": np.datetime64("2001-05-20")}
SETTINGS = {"station_run": f"model=mlp {SITES}", "grid_run": f"model=vit {MAPS}"}


def spoiled(data, dim, first):
    """The data with other values from the time `first` on, along `time` or `issue_time`."""
    changed = {name: each.where(data[dim] < first, 3 * each + 7) for name, each in data.items() if dim in each.dims}
    return data.assign(changed)


def forecasts(task, name, data, path):
    """What the model and its baselines forecast from the start, given this data."""
    config = hybridcast.compose(*SETTINGS[name].split(), f"data.forecasts={saved(data, path)}")
    datamodule = make_datamodule(config, path)
    datamodule.serve(task)
    batch = whole_batch(datamodule, "test")
    chosen = batch.coordinates.valid_times[:, 0] == (START[name] + 1).astype("datetime64[s]").astype(int)
    assert chosen.any()
    models = {"model": task, "raw": Raw(task, datamodule.store), **task.rivals}
    return {key: each.predict(batch).realizations[:, chosen].nan_to_num() for key, each in models.items()}


@pytest.mark.parametrize("name", START)
def test_only_what_is_known_at_the_start_counts(name, request, here):
    run, start = request.getfixturevalue(name), START[name]
    task, data = stirred(Task.load_from_checkpoint(run)), xr.load_dataset(run.with_name("data.nc"))
    task.recalibration.share.fill_(1.0)  # The network has its say, whatever validation made of it.
    plain = forecasts(task, name, data, here / "plain.nc")
    assert plain.keys() == {"model", "raw", "linear"} | ({"trees"} if name == "station_run" else set())

    later = spoiled(spoiled(data, "time", start + 1), "issue_time", start + 1)
    torch.testing.assert_close(forecasts(task, name, later, here / "later.nc"), plain, rtol=0, atol=0)

    def changed(dim):
        found = forecasts(task, name, spoiled(data, dim, start), here / f"{dim}.nc")
        return {key for key in plain if not torch.equal(found[key], plain[key])}

    assert changed("issue_time") == plain.keys()
    assert changed("time") == plain.keys() - {"raw"}
