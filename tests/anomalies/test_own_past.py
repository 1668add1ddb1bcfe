"""A model of series from maps, and its rivals, may see the series' own past."""

import numpy as np
import pytest
import torch

from hybridcast.data.batches import batch_first
from hybridcast.tasks.rivals.fitting import fit_rivals
from tests.anomalies.climates import climate, ocean
from tests.running import prepared, read_forecast, read_scores, saved, stirred, succeed, whole_batch


@pytest.mark.parametrize("own_past", [False, True])
def test_only_the_own_past_tells_of_a_series_that_the_maps_do_not(own_past, tmp_path):
    maps, (times, _, anomalies) = ocean(600)[0], climate((), 600, "MS", seed=1)
    lines = (f"{time:%Y-%m-%d},{value}\n" for time, value in zip(times, anomalies, strict=True))
    (tmp_path / "soi.csv").write_text("".join(["time,soi\n", *lines]))
    series = {"path": str(tmp_path / "soi.csv"), "own_past": own_past}
    model = {"kind": "vit_scalar", "patch": 2}
    task, datamodule = prepared(maps, model, targets=["soi"], series=series, horizon=1, anomalies=["sst"])
    fit_rivals(task, datamodule, ["linear", "trees"])
    batch = whole_batch(datamodule, "test")
    for each in (task, task.rivals["linear"], task.rivals["trees"]):
        errors = each.predict(batch).values - batch_first(batch.truth)
        assert (errors.square().mean().sqrt() < 0.8 * batch.truth.std()) == own_past

    forecast = stirred(task).predict(batch).values
    torch.testing.assert_close(task.predict(batch._replace(truth=batch.truth + 1000)).values, forecast)
    assert torch.equal(task.predict(batch._replace(past=batch.past + 1)).values, forecast) != own_past


def test_the_experiment_blends_and_forecasts_an_index_from_earlier_maps_alone(here):
    maps = ocean(264)[0].assign_coords(longitude=np.linspace(130, 270, 8))
    keys = "model=auto model.width=16 model.depth=1 trainer.max_steps=2 rivals=[linear] data.horizon=2 report=false"
    succeed(
        f"train experiment=enso {keys} data.indices.nino34.smooth=5 data.path={saved(maps, 'sst.nc')} hydra.run.dir=run"
    )
    assert {"vit_scalar", "linear", "damped", "persistence"} <= set(read_scores("run")["test"].index.unique("forecast"))

    saved(maps.sel(time=slice(None, "2000-06")), "early.nc")
    succeed("predict checkpoint=run data.path=sst.nc starts=all output=all.nc")
    succeed("predict checkpoint=run data.path=early.nc output=latest.nc")
    expected = read_forecast("all.nc")["nino34"].sel(init_time="2000-06")
    np.testing.assert_allclose(read_forecast("latest.nc")["nino34"], expected, rtol=1e-6)
