"""Scores by start month, season and region, and of indices, against xarray's on the same forecasts."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from hybridcast.core.errors import UserError
from hybridcast.evaluation.windows import WindowEvaluation
from hybridcast.report.evaluation import write_breakdowns
from hybridcast.report.sections.breakdown import SeasonsAndRegions
from hybridcast.report.style import FULL
from tests.anomalies.climates import area_mean, ocean, stations
from tests.running import indexed, prepared

SPLIT = {"test": [2002, 2009]}
PACIFIC = {"latitude": [-35, 5], "longitude": [130, -130]}
PACIFIC_CELLS = {"latitude": [-30, -4, 4], "longitude": [135, 180, 225]}


def evaluated(dataset, **keys):
    task, datamodule = prepared(dataset, split=SPLIT, **keys)
    evaluation = WindowEvaluation.of_split(task, datamodule, "test")
    return evaluation, evaluation.score_in_full()


def persistence_errors(values):
    """Return the errors at the second lead, by valid time. The last start is three steps before the end."""
    return (values.shift(time=2) - values).sel(time=slice("2002-02", "2009-11")).astype(float)


def rmse(table, variable, label):
    return indexed(table.rename(columns={table.columns[3]: "site"}))["test", "persistence", variable, label, 2, "rmse"]


@pytest.fixture(scope="module")
def of_maps():
    dataset, _ = ocean(calendar="noleap")
    return dataset["sst"], *evaluated(dataset, regions={"box": PACIFIC}, indices={"pacific": PACIFIC})


def test_maps_are_scored_by_start_month_valid_season_and_region(of_maps):
    sst, _, tables = of_maps
    squares = persistence_errors(sst) ** 2
    mean, when = area_mean(squares), squares["time"].dt
    assert rmse(tables["start_month"], "sst", 11) == pytest.approx(float(mean[when.month == 1].mean() ** 0.5))
    assert rmse(tables["season"], "sst", "DJF") == pytest.approx(float(mean[when.season == "DJF"].mean() ** 0.5))
    assert rmse(tables["region"], "sst", "box") == pytest.approx(
        float(area_mean(squares.sel(PACIFIC_CELLS)).mean() ** 0.5)
    )


def test_an_index_of_the_forecast_maps_is_scored_beside_them(of_maps):
    sst, evaluation, tables = of_maps
    index = area_mean(sst.sel(PACIFIC_CELLS))
    errors, scores = persistence_errors(index), indexed(evaluation.all_scores)["test", "persistence", "pacific", "", 2]
    assert scores["rmse"] == pytest.approx(float((errors**2).mean() ** 0.5), rel=1e-4)
    assert scores["r"] == pytest.approx(float(xr.corr(index + errors, index)), abs=1e-4)
    assert set(tables["start_month"]["variable"]) == {"sst", "pacific"}
    assert "pacific" not in set(evaluation.scores["variable"])


def test_the_report_draws_the_correlation_by_start_month_and_lead(of_maps):
    _, evaluation, tables = of_maps
    parts = {getattr(part, "name", ""): part for part in SeasonsAndRegions(evaluation, None).compute()}
    drawn = parts["start_month_sst"].draw(FULL).axes[0].collections[0].get_array()
    scores = tables["start_month"].query("forecast == 'model' and variable == 'sst' and metric == 'acc'")
    assert drawn[3, 1] == scores.query("start_month == 4 and lead == 2")["value"].item()


def test_the_files_replace_only_their_own_kind(of_maps, tmp_path):
    (tmp_path / "scores_by_season.csv").write_text("mine")
    write_breakdowns(of_maps[2], tmp_path)
    assert set(pd.read_csv(tmp_path / "scores_by_region.csv")["region"]) == {"box"}
    write_breakdowns({}, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_region_of_sites_pools_those_within_it_and_a_trend_is_noticed(caplog):
    dataset, _ = stations()
    _, tables = evaluated(dataset, targets=["tas"], regions=["tropics"])
    errors = persistence_errors(dataset["tas"].sel(site=["a", "b"]))
    assert rmse(tables["region"], "tas", "tropics") == pytest.approx(float(np.sqrt((errors**2).mean())))
    assert "If that is a trend, data.anomalies=true" in caplog.text


@pytest.mark.parametrize(
    "keys, message",
    [({"regions": ["atl3"]}, "data.regions.atl3"), ({"indices": {"global": {"smooth": 3}}}, "is only scored")],
)
def test_what_cannot_be_scored_is_refused_before_training(keys, message):
    with pytest.raises(UserError, match=message):
        prepared(ocean(60)[0], **keys)
