"""Hydrology's metrics of whole series, against outside implementations and through the commands."""

import numpy as np
import pytest
import xarray as xr
from scipy.signal import lfilter
from scores.probability import crps_for_ensemble

import hybridcast
from hybridcast.commands.criteria import Criterion
from hybridcast.core.time_axis import DAY, STANDARD, TimeAxis
from hybridcast.data.roles import is_discharge
from hybridcast.evaluation.windows import WindowEvaluation
from hybridcast.inference import assembly
from hybridcast.scores import hydrographs
from hybridcast.scores.hydrographs import Hydrograph
from hybridcast.scores.metrics import flows
from tests import running, synthetic

FORMULAS = (flows.log_nse, flows.fhv, flows.fms, flows.flv, flows.peak_timing, flows.missed_peaks)
# The scores of `river` by hydroeval 0.1.0 (log-NSE) and by NeuralHydrology 1.13.0 (the others).
# The latter counts a peak that is too near an end to judge as hit, as is one of the 32 in the hourly series.
OUTSIDE = {
    "daily": {
        "log_nse": 0.3655524,
        "fhv": 11.59258,
        "fms": -23.0892,
        "flv": 78.04374,
        "peak_timing": 0.4,
        "missed_peaks": 0.875,
    },
    "hourly": {
        "log_nse": 0.3655524,
        "fhv": 11.59258,
        "fms": -23.0892,
        "flv": 78.04374,
        "peak_timing": 1.473684,
        "missed_peaks": 0.28125 * 32 / 31,
    },
    "dry": {
        "log_nse": 0.5651288,
        "fhv": 9.180108,
        "fms": -16.9862,
        "flv": -9.970262,
        "peak_timing": 0.4,
        "missed_peaks": 0.875,
    },
    "gappy": {"log_nse": 0.3727822, "fhv": 9.418391, "fms": -24.33993, "flv": 77.99623, "peak_timing": 0.2666667},
}


def river(kind):
    """Return a made-up forecast, the observations and the step. The forecast's rain is noisy, and partly late."""
    random = np.random.RandomState(7)  # Its numbers are the same in every version of NumPy.
    rain = random.gamma(0.15, 12.0, 3000)
    seen = (rain + np.roll(rain, 2)) / 2 * random.lognormal(0, 0.6, 3000)
    forecast, observed = lfilter([0.25], [1, -0.8], seen), lfilter([0.3], [1, -0.7], rain)
    if kind == "dry":
        forecast, observed = forecast - 0.4, np.maximum(observed - 0.15, 0)
    if kind == "gappy":
        observed[random.random_sample(3000) < 0.04] = observed[700:900] = np.nan
    return forecast, observed, 3600 if kind == "hourly" else DAY


def scores_of(forecast, observed, seconds=DAY):
    ticks = np.flatnonzero(np.isfinite(observed))
    pair = [
        Hydrograph(np.array(each, float)[ticks], ticks, TimeAxis(STANDARD, seconds)) for each in (forecast, observed)
    ]
    return {formula.__name__: formula(*pair) for formula in FORMULAS}


@pytest.mark.parametrize("kind", OUTSIDE)
def test_the_metrics_agree_with_outside_implementations(kind):
    ours = scores_of(*river(kind))
    assert {name: ours[name] for name in OUTSIDE[kind]} == pytest.approx(OUTSIDE[kind], rel=1e-5)


def test_a_perfect_forecast_is_perfect_for_compare_too(here):
    _, observed, _ = river("dry")
    for metric, value in scores_of(observed, observed).items():
        criterion = Criterion(metric, None, 0, "val")
        assert criterion.shortfall(value, here) == 0
        assert criterion.shortfall(value - 0.5, here) == 0.5
    assert [Criterion(name, None, 0, "val").shortfall(1, here) for name in ("pod_2years", "far_q0.98")] == [0, 1]


def test_a_peak_beside_a_gap_is_neither_missed_nor_hit():
    observed, forecast = np.zeros((2, 200))
    observed[[20, 70, 120]] = forecast[[21, 75, 120]] = 5
    assert scores_of(forecast, observed)["missed_peaks"] == pytest.approx(1 / 3)
    observed[121] = np.nan
    assert scores_of(forecast, observed)["missed_peaks"] == pytest.approx(1 / 2)


def test_a_river_that_is_mostly_dry_has_no_bias_of_the_flat_parts():
    forecast, observed, _ = river("daily")
    found = scores_of(forecast, np.maximum(observed - np.quantile(observed, 0.85), 0))
    assert [name for name, value in found.items() if not np.isfinite(value)] == ["fms", "flv"]


def test_tiny_units_change_no_score():
    forecast, observed, _ = river("daily")
    assert scores_of(1e-8 * forecast, 1e-8 * observed) == pytest.approx(scores_of(forecast, observed))


@pytest.mark.parametrize(
    ("name", "attributes", "expected"),
    [
        ("discharge_spec", {}, True),
        ("QObs(mm/d)", {}, True),
        ("tsd_q_mm", {"units": "mm/day"}, True),
        ("Abfluss", {"units": "m3/s"}, True),
        ("dis24", {"long_name": "Mean discharge in the last 24 hours"}, True),
        ("q", {"units": "kg kg-1"}, False),
        ("sap_flow", {"units": "g h-1"}, False),
        ("prcp", {"units": "mm day-1"}, False),
        ("flowering", {}, False),
    ],
)
def test_discharge_is_told_by_its_name_and_unit(name, attributes, expected):
    assert is_discharge(name, attributes) == expected


def test_each_site_and_lead_is_scored_on_its_own_series_in_any_batches(forecast_run, monkeypatch):
    data, model = synthetic.sites(500, seed=3, ids=["007", "birch", "elm"]), hybridcast.load(forecast_run)
    data["flow"][1, 200:230] = np.nan
    listed = model.evaluate(data).sel(forecast="model", variable="flow")
    forecast = model.predict(data, starts="all").flow.sel(site="birch")
    truth = data.flow.sel(site="birch", time=forecast.valid_time)
    for metric, value in scores_of(forecast[:, 1], truth[:, 1].values).items():
        assert listed[metric].sel(site="birch", lead=2) == pytest.approx(value, rel=1e-4)
    by_site = listed["fhv"].sel(site=data.site, lead=[1, 2, 3])
    assert listed["fhv"].sel(site="median", lead=0) == pytest.approx(float(by_site.mean("lead").median()))
    assert listed["fhv"].sel(site="").isnull().all()

    in_order = assembly.in_order
    monkeypatch.setattr(assembly, "in_order", lambda count, size: list(in_order(count, 97))[::-1])
    xr.testing.assert_allclose(model.evaluate(data).sel(forecast="model", variable="flow"), listed, rtol=1e-3)


def test_only_discharge_is_scored_and_with_little_room_only_the_first_and_last_lead(monkeypatch):
    monkeypatch.setattr(hydrographs, "MAX_VALUES", 10)
    task, datamodule = running.prepared(synthetic.sites(), targets=["level", "flow"])
    scores = WindowEvaluation.of_split(task, datamodule, "test").score()
    rows = scores[scores["metric"] == "log_nse"]
    assert (set(rows["variable"]), set(rows["lead"].dropna())) == ({"flow"}, {1, 3})


def test_seeds_show_the_nse_and_kge_of_their_mean_and_get_the_plain_crps(simulation_run, here):
    path = simulation_run.parent / "data.nc"
    running.train("other", path, f"model=lstm {running.SIMULATION} seed=1")
    printed = running.succeed(f"evaluate checkpoint=[{simulation_run},other] data.path={path} output=.").out
    members = hybridcast.load([simulation_run, "other"]).predict(path).flow
    truth = xr.load_dataset(path).flow.sel(time=members.time)
    listed = running.read_scores(here)["all", "model", "flow", "median", 0]
    nse = 1 - ((members.mean("member") - truth) ** 2).mean("time") / truth.var("time")
    crps = crps_for_ensemble(members, truth, "member", method="ecdf", preserve_dims=["site"])
    assert [listed["nse"], listed["crps"]] == pytest.approx([float(nse.median()), float(crps.median())], rel=1e-4)
    row = next(line for line in printed.partition("High and low flows")[2].splitlines() if line.startswith("model"))
    assert row.split()[1:4] == [f"{listed[metric]:.3f}" for metric in ("nse", "kge", "log_nse")]
