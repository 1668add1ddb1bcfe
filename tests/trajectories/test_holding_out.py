"""Splits and windows of trajectories, and rollouts of them."""

import numpy as np
import pytest
import xarray as xr

from hybridcast.api.forecaster import Forecaster
from hybridcast.core.errors import UserError
from hybridcast.training.preparation import make_datamodule, make_task
from tests.running import stirred, whole_batch
from tests.trajectories.climate import LABELS, co2_table, run, write_runs

NETWORK = {"kind": "vit", "patch": 1, "width": 16, "depth": 1, "heads": 2, "multiple_of": 8}


@pytest.fixture(scope="module")
def runs(tmp_path_factory, isolated_environment):
    folder = write_runs(tmp_path_factory.mktemp("esm"))
    co2_table().to_csv(folder / "co2.csv", index=False)
    return folder


def served(path, **split):
    data = {"source": "grid", "forcings": ["co2"], "history": 3, "horizon": 2, "legacy_reading": False, "split": split}
    datamodule = make_datamodule({"data": data, "model": NETWORK, "trainer": {"max_steps": 1}}, path)
    return make_task(datamodule), datamodule


def starts(datamodule, split):
    """Return the years from which each trajectory's forecasts start."""
    index, rows = datamodule.store.index, datamodule.windows[split].last_seen
    years = 1970 + index.time_axis.ordinals(index.times[rows]) // 12
    return {index.sites[site]: years[index.site_of[rows] == site].tolist() for site in np.unique(index.site_of[rows])}


def test_labels_hold_runs_out_and_a_scenario_starts_from_its_history(runs):
    _, datamodule = served(runs, train=["historical", "ssp585"], val="ssp585/r2", test="ssp126")
    # Training's windows reach one step ahead, and the others two.
    past, ahead = list(range(1992, 2014)), list(range(2014, 2028))
    assert starts(datamodule, "train") == {LABELS[0]: past, LABELS[1]: past, LABELS[3]: [*ahead, 2028]}
    assert starts(datamodule, "val") == {LABELS[4]: ahead}
    assert starts(datamodule, "test") == {LABELS[2]: ahead}
    first = whole_batch(datamodule, "val")
    np.testing.assert_array_equal(first.past[0, :, 0], run("historical", 2)["tas"][-3:])
    np.testing.assert_array_equal(first.truth[0, :, 0], run("ssp585", 2)["tas"][:2])


def test_a_held_out_history_reaches_neither_training_nor_validation(tmp_path):
    def spoiled(maps, scenario, member):
        return maps + 1000 if scenario == "historical" else maps

    co2_table().to_csv(write_runs(tmp_path, change=spoiled) / "co2.csv", index=False)
    task, datamodule = served(tmp_path, test="historical", val=["ssp585_r2i1p1f1", 2015, 2025])
    assert task.info.statistics["tas"].mean < 290
    assert np.nanmax(task.info.climatology.table) < 290
    for split in ("train", "val"):
        assert whole_batch(datamodule, split).past[:, :, 0].max() < 290
    assert starts(datamodule, "val") == {LABELS[4]: list(range(2017, 2024))}


def test_dealing_keeps_a_scenarios_members_together_and_dates_are_the_same_for_all(runs):
    _, datamodule = served(runs, by="scenario", folds=3, fold=1)
    scenarios = [{label.partition("/")[0] for label in starts(datamodule, split)} for split in ("train", "val", "test")]
    assert sorted(name for (name,) in scenarios) == ["historical", "ssp126", "ssp585"]
    _, datamodule = served(runs)
    assert starts(datamodule, "test") == {label: list(range(2023, 2028)) for label in LABELS[2:]}
    with pytest.raises(UserError, match=r"Did you mean ssp126\?"):
        served(runs, test="ssp162")


def test_a_rollout_is_scored_beyond_its_horizon_and_runs_on_with_a_table(runs):
    task, _ = served(runs, val="ssp126", test="ssp585")
    model = Forecaster(stirred(task))
    scores = model.evaluate(horizon=15)["rmse"].sel(forecast="model", variable="tas", site=LABELS[4], lead=15)
    forecast = model.predict(runs, starts="2014", horizon=15)["tas"].sel(trajectory=LABELS[4])
    errors = forecast.isel(init_time=0, lead_time=-1) - run("ssp585", 2)["tas"][-1].values
    weights = xr.DataArray(task.info.domain.area, dims=errors.dims)
    assert scores.item() == pytest.approx(np.sqrt((errors**2).weighted(weights).mean()).item(), rel=1e-4)

    # The maps end in 2014, and the table goes on in two scenarios.
    beyond = model.predict([runs / "b.nc", runs / "co2.csv"], horizon=15)["tas"]
    assert beyond["trajectory"].values.tolist() == ["ssp126", "ssp585"]
    np.testing.assert_allclose(beyond.sel(trajectory="ssp585"), forecast, rtol=1e-6)


def test_the_last_forecast_leaves_a_historical_run_to_its_scenarios(runs, tmp_path, caplog):
    model = Forecaster(stirred(served(runs, val="ssp126", test="ssp585")[0]))
    (tmp_path / "co2.csv").write_text("year,co2\n1990,350\n2040,450\n")
    for when, year in (("last", 2029), ("2014", 2014)):
        forecast = model.predict([*sorted(runs.glob("*.nc")), tmp_path / "co2.csv"], starts=when)["tas"]
        assert forecast["init_time"].dt.year.values.tolist() == [year]
        assert forecast.dropna("trajectory")["trajectory"].values.tolist() == LABELS[2:]
    assert "historical" not in "".join(each.message for each in caplog.records if each.levelname == "WARNING")


def test_a_members_bare_number_and_a_choice_without_the_test_are_explained(runs):
    with pytest.raises(UserError, match=r"data.split.test=\[historical/r2i1p1f1,ssp585/r2i1p1f1\]"):
        served(runs, test=2)
    model = Forecaster(served(runs, test="ssp126")[0])
    with pytest.raises(UserError, match="The test split is of ssp126/r1i1p1f1, which these maps lack"):
        model.evaluate(options={"select": {"member": "r2"}})


def test_a_test_period_that_another_run_trained_on_is_found_under_a_shorter_label(runs):
    parent = served(runs, val="ssp126", test="ssp585/r2")[0].info
    assert not parent.trained_on_test_of(parent)
    assert parent.trained_on_test_of(served([runs / "a.nc", runs / "co2.csv"])[0].info)
    first_member = [runs / name for name in ("a.nc", "c.nc", "d.nc", "co2.csv")]
    assert parent.trained_on_test_of(served(first_member, val="ssp126", test="ssp585")[0].info)
    assert not parent.trained_on_test_of(served(first_member, val="ssp585", test="ssp126")[0].info)


def test_coarse_inputs_and_a_box_mean_are_those_of_each_trajectory(runs):
    def first_batch(model, **keys):
        data = {
            "source": "grid",
            "history": 1,
            "legacy_reading": False,
            "split": {"val": "ssp126", "test": "ssp585/r2"},
        }
        datamodule = make_datamodule({"data": data | keys, "model": model, "trainer": {"max_steps": 1}}, runs)
        make_task(datamodule)
        return whole_batch(datamodule, "test")

    maps = run("ssp585", 2)["tas"]
    batch = first_batch(NETWORK, targets=["tas"], horizon=0, coarse={"factor": 2})
    np.testing.assert_allclose(batch.future[:, -1, 0, -1].mean(-1), maps[:, -1].mean("lon"), atol=1e-3)
    batch = first_batch({"kind": "linear"}, targets=["global"], indices=["global"], inputs=["tas"], horizon=1)
    mean = maps.weighted(np.cos(np.deg2rad(maps["lat"]))).mean(["lat", "lon"])
    np.testing.assert_allclose(batch.truth.ravel(), mean, atol=1e-3)
