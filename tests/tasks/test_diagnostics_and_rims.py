import numpy as np
import pytest
import xarray as xr

import hybridcast
from hybridcast.api.forecaster import Forecaster
from hybridcast.data.batches import batch_first
from hybridcast.tasks.baselines.persistence import Persistence
from tests import synthetic
from tests.conventions import cf_complaints
from tests.running import MAPS, TINY, prepared, read_scores, refusal, saved, stirred, succeed, train, whole_batch

INNER = {"latitude": slice(1, -1), "longitude": slice(1, -1)}


def with_haze():
    data = synthetic.maps()
    return data.assign(haze=(3 + (data["msl"] - 101_300) / 900).assign_attrs(units="km"))


def region():
    return synthetic.maps().assign_coords(longitude=("longitude", np.arange(8.0), {"units": "degrees_east"}))


@pytest.mark.parametrize(
    "keys", [{}, {"horizon": 0, "history": 1}, {"model": {"kind": "seq2seq"}}], ids=["rollout", "same time", "one pass"]
)
def test_a_diagnostic_is_never_read_and_need_not_be_there(keys):
    data = with_haze()
    model = Forecaster(stirred(prepared(data, diagnostics=["haze"], **keys)[0]))
    forecast = model.predict(data.drop_vars("haze"))
    xr.testing.assert_equal(forecast, model.predict(data.assign(haze=data["haze"].copy(data=-data["haze"]))))
    assert forecast["haze"].attrs["units"] == "km"
    assert forecast["haze"].std() > 0


def test_nor_is_one_at_sites():
    data = synthetic.sites()
    model = Forecaster(stirred(prepared(data, diagnostics=["level"])[0]))
    xr.testing.assert_equal(model.predict(data.drop_vars("level")), model.predict(data))


@pytest.mark.parametrize(("make", "name"), [(with_haze, "haze"), (synthetic.sites, "level")])
def test_a_batch_hides_a_diagnostic_and_persistence_still_repeats_it(make, name):
    task, datamodule = prepared(make(), diagnostics=[name])
    batch, channel = whole_batch(datamodule), task.info.roles.targets.index(name)
    past = batch_first(batch.past)
    assert past[:, :, channel].isnan().all()
    assert past[:, :, :channel].isfinite().all()
    last = datamodule.store.values[batch.coordinates.windows.last_seen, channel]
    assert np.isfinite(last).all()
    np.testing.assert_array_equal(Persistence(task, datamodule.store).predict(batch).values[:, -1, channel], last)


@pytest.mark.parametrize("roles", ["", "data.targets=[msl]", "data.inputs=[msl]"])
def test_a_field_is_learnt_from_others_at_the_same_time(here, roles):
    line = f"model=vit data=grid model.patch=1 data.diagnostics=[haze] data.horizon=0 optimizer.lr=0.03 {roles}"
    train("run", saved(with_haze(), "data.nc"), f"{line} data.batch_size=4", 30)
    rmse = read_scores("run")["test"].xs("rmse", level="metric")
    assert rmse["model"].item() < 0.3 * rmse["climatology"].item()
    assert set(rmse.index.get_level_values("variable")) == {"haze"}
    saved(with_haze().drop_vars("haze").isel(time=[7]), "one.nc")
    succeed("predict checkpoint=run data.path=one.nc output=haze.nc")
    assert xr.load_dataset("haze.nc")["haze"].dims == ("time", "latitude", "longitude")


@pytest.mark.parametrize("tile", [None, [4, 4]])
def test_a_rollout_takes_the_rim_of_the_future_and_nothing_within_it(tile):
    data = region().isel(time=slice(10))
    model = Forecaster(stirred(prepared(region(), rim=1, tile=tile)[0]))
    forecast = model.predict(data).isel(init_time=0)
    assert forecast["init_time"] == data["time"][6]
    np.testing.assert_array_equal(forecast["msl"][:, 0], data["msl"][7:, 0])
    hollow, stormy = data.copy(deep=True), data.copy(deep=True)
    for name in hollow:
        hollow[name][7:, 1:-1, 1:-1] = np.nan
    xr.testing.assert_equal(model.predict(hollow).isel(init_time=0), forecast)
    stormy["msl"][8, :, 0] += 2000
    change = abs(model.predict(stormy).isel(init_time=0) - forecast)["t2m"].isel(INNER).max(["latitude", "longitude"])
    assert change[0] == 0 < change[1]
    with pytest.raises(hybridcast.UserError, match="the rim of msl, the rim of t2m for 2001-01-03T12:00"):
        model.predict(data, starts="2001-01-02T18:00")


def test_the_rim_is_not_scored_and_every_output_says_that_it_was_on(here):
    data = region()
    outcome = train("run", saved(data, "data.nc"), f"{MAPS} data.rim=1 data.tile=[4,6] report=true")
    assert "use the future" in outcome.out
    assert "use the future" in (here / "run/report.html").read_text(encoding="utf-8")
    assert "could not be made" not in outcome.err
    assert read_scores("run")["test", "model", "msl", "", 0, "prescribed_rim"] == 1
    assert "uses the future" in succeed("predict checkpoint=run output=forecast.nc").out
    assert "prescribed_rim" in xr.load_dataset("forecast.nc").attrs
    assert not cf_complaints("forecast.nc")
    succeed("explain checkpoint=run windows=3")
    errors = data["msl"].diff("time")[1:-2].isel(INNER) ** 2
    expected = float(errors.weighted(np.cos(np.radians(errors["latitude"]))).mean() ** 0.5)
    free = Forecaster(prepared(data)[0])
    for scores in (hybridcast.load("run").evaluate(data), free.evaluate(data, margin=1)):
        assert scores["rmse"].sel(forecast="persistence", variable="msl", lead=1) == pytest.approx(expected, rel=1e-5)
    assert "prescribed_rim" not in free.predict(data).attrs


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("data.rim=3", "leaves no cell"),
        ("data.rim=1 data.horizon=0", "for a rollout"),
        ("data.rim=1 model=seq2seq", "model=vit"),
        ("data.horizon=0", "data.diagnostics"),
        ("data.diagnostics=[t2m] data.forcings=[t2m]", "shown its answer"),
    ],
)
def test_mistakes_are_named(map_run, here, line, expected):
    assert expected in refusal(f"train {TINY} {MAPS} data.path={map_run.parent}/data.nc {line}")
