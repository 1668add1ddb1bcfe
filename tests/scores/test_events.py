"""Events at each site's own quantiles and return periods."""

import numpy as np
import pytest
import xarray as xr
from scores.categorical import BinaryContingencyManager

import hybridcast
from hybridcast.core.time_axis import DAY, STANDARD, TimeAxis
from hybridcast.data.event_levels import annual_maxima, return_level
from hybridcast.evaluation.windows import WindowEvaluation
from hybridcast.tasks import Task, checkpoint
from tests import running, synthetic


def test_return_levels_agree_with_lmoments3():
    """The values are those of its version 1.0.8, for a Gumbel distribution."""
    maxima = np.array([31.0, 18.5, 44.2, 27.1, 22.9, 61.3, 25.4])
    assert [return_level(maxima, years) for years in (2, 10)] == pytest.approx([30.35796, 53.213595])
    assert np.isnan(return_level(maxima[:4], 2))


def test_years_count_from_the_first_day_and_need_most_of_their_values():
    values = np.arange(365 * 3 + 100.0)
    values[400:500] = np.nan
    times = DAY * (273 + np.arange(len(values)))
    assert annual_maxima(values, times, TimeAxis(STANDARD, DAY)).tolist() == [364, 1095]


def outside_scores(forecast, truth, level, low=False):
    events = [(each <= level if low else each >= level).where(truth.notnull()) for each in (forecast, truth)]
    table = BinaryContingencyManager(*events)
    found = table.probability_of_detection(), table.false_alarm_ratio(), table.critical_success_index()
    return pytest.approx([float(each) for each in found])


def test_new_data_is_scored_at_the_levels_of_training_and_an_unknown_site_at_its_own(here, caplog):
    data, new = synthetic.sites(ids=["007", "birch"]), synthetic.sites(seed=1, start="2005", ids=["birch", "elm"])
    new["flow"][0, 50:60] = np.nan
    line = f"model=linear {running.SIMULATION} data.thresholds.flow=[q0.8,below_q0.2,2years] report=false"
    outcome = running.succeed(f"train {line} data.path={running.saved(data, 'data.nc')} hydra.run.dir=run")
    assert "POD of flow ≥ its 0.8 quantile" in outcome.out
    assert "FAR of flow ≤ its 0.2 quantile" in outcome.out
    assert "The events of 2years are not scored at 007, birch" in outcome.err
    (here / "data.nc").unlink()

    outcome = running.succeed(f"evaluate checkpoint=run data.path={running.saved(new, 'new.nc')} output=.")
    assert "from the site's whole record" in outcome.err
    listed, forecast = running.read_scores(here)["all", "model", "flow"], hybridcast.load("run").predict(new).flow
    for site, record in (("birch", data.flow[1, :140]), ("elm", new.flow[1])):
        pair = xr.align(forecast.sel(site=site), new.flow.sel(site=site))
        for label, share in (("q0.8", 0.8), ("below_q0.2", 0.2)):
            expected = outside_scores(*pair, float(record.quantile(share)), low=share < 0.5)
            assert [listed[site, 0, f"{metric}_{label}"] for metric in ("pod", "far", "csi")] == expected


def test_a_threshold_that_only_evaluate_is_given_is_fitted_on_the_training_split(simulation_run):
    model, data = hybridcast.load(simulation_run), synthetic.sites()
    level = float(data.flow[2, :140].quantile(0.7))
    listed = model.evaluate(options={"thresholds": {"flow": ["q0.7", level]}}).sel(site="birch", forecast="model")
    assert listed["csi_q0.7"].item() == listed[f"csi_{level:g}"].item() > 0


def test_a_return_level_is_blind_to_the_test_years_and_a_dry_river_has_no_median_event():
    data = synthetic.sites(3000, ids=["wet", "dry"])
    data["flow"][1] = (data.flow[1] - 8).clip(0)
    data["flow"][:, 2100:] += 1000
    task, datamodule = running.prepared(data, horizon=0, forcings=["rain"], thresholds={"flow": ["2years", "q0.5"]})
    maxima = [data.flow[0, round(365.2425 * year) : round(365.2425 * (year + 1))].max() for year in range(5)]
    assert task.info.event_levels["2years"][task.info.sites.index("wet"), 0] == pytest.approx(
        return_level(np.array(maxima), 2)
    )
    scores = WindowEvaluation.of_split(task, datamodule, "test").score()
    assert set(scores.loc[scores["metric"] == "pod_q0.5", "site"]) == {"", "median", "wet"}


def test_each_fold_is_scored_at_its_own_levels(here):
    data = synthetic.sites(300, ids=["007", "birch"])
    data["flow"] *= np.linspace(1, 2, 300, dtype="f4")
    line = f"model=linear {running.SIMULATION} data.thresholds.flow=q0.7 data.split.folds=3 data.split.fold=all"
    line += " data.split.by=time"
    running.succeed(f"train {line} rivals=[] report=false data.path={running.saved(data, 'd.nc')} hydra.run.dir=run")
    forecast = xr.load_dataset("run/predictions.nc").flow.sel(site="birch").dropna("time")
    levels = xr.full_like(forecast, np.nan)
    for fold in (here / "run/folds").glob("*/model.ckpt"):
        info = checkpoint.load(fold, Task).info
        for tested in (each for each in info.segments_of("test") if each.site == "birch"):
            first, last = np.array([tested.first, tested.last], "datetime64[s]")
            levels.loc[first:last] = info.event_levels["q0.7"][1, 0]
    assert len(set(levels.values)) == 3
    truth = data.flow.sel(site="birch", time=forecast.time)
    listed = running.read_scores("run")["test", "model", "flow", "birch", 0]
    assert [listed[f"{metric}_q0.7"] for metric in ("pod", "far", "csi")] == outside_scores(forecast, truth, levels)
    high = [each.sortby(each)[-round(0.02 * len(truth)) :].sum() for each in (forecast, truth)]
    assert listed["fhv"] == pytest.approx(float(100 * (high[0] / high[1] - 1)), rel=1e-4)


@pytest.mark.parametrize(
    ("make", "entry", "hint"),
    [
        (synthetic.sites, "q98", "between 0 and 1"),
        (synthetic.sites, "1year", "longer than 1 year"),
        (synthetic.sites, "flood", "such as q0.98"),
        (synthetic.sites, "below_2years", "such as q0.98"),
        (synthetic.maps, "q0.9", "For maps, give a value"),
    ],
)
def test_a_threshold_that_means_nothing_is_refused(make, entry, hint):
    with pytest.raises(hybridcast.UserError, match=rf"data\.thresholds.*{hint}"):
        running.prepared(make(), thresholds={"flow" if make is synthetic.sites else "t2m": [entry]})
