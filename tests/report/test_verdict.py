import math

import numpy as np
import pytest

from hybridcast.evaluation import error_series, verdict
from hybridcast.evaluation.error_series import ErrorSeries
from hybridcast.evaluation.summary import print_verdict
from hybridcast.evaluation.verdict import (
    Comparison,
    Gain,
    Verdict,
    block_length,
    interval,
    resampled_counts,
)
from hybridcast.evaluation.windows import WindowEvaluation
from tests import running, synthetic


def reviewed(dataset, model=None, stir=True, **data):
    task, datamodule = running.prepared(dataset, model, **data)
    evaluation = WindowEvaluation.of_split(running.stirred(task) if stir else task, datamodule, "test")
    evaluation.score()
    return evaluation


def test_intervals_cover_the_truth_of_correlated_series_and_single_steps_would_not():
    steps, noise = 400, np.random.default_rng(1).standard_normal((450, 400))
    for step in range(1, len(noise)):
        noise[step] += 0.7 * noise[step - 1]

    def coverage(block):
        bounds = [interval(sums, steps // block) for sums in (resampled_counts(steps, block) @ noise[-steps:]).T]
        return np.mean([lower < 0 < upper for lower, upper in bounds])

    assert 0.91 < coverage(block_length(steps, 1)) < 0.98
    assert coverage(1) < 0.7


def test_a_block_is_no_shorter_than_a_forecast_and_few_blocks_give_no_interval():
    assert (block_length(400, 1), block_length(400, 96)) == (20, 96)
    assert np.isnan(interval(np.arange(100.0), blocks=4)).all()


@pytest.mark.parametrize("kind", ["maps", "forecast", "simulation"])
def test_the_verdict_agrees_with_the_scores(kind, monkeypatch):
    monkeypatch.setattr(error_series, "MIN_BINS", 17)
    monkeypatch.setattr(error_series, "MAX_VALUES", 32)
    for module in (verdict, error_series):
        monkeypatch.setattr(module, "RESAMPLES", 40)
    if kind == "maps":
        dataset, data = synthetic.maps(steps=200), {}
        dataset["t2m"][::3, 1] = np.nan
    else:
        dataset = synthetic.sites()
        dataset["flow"][2, 180:190] = np.nan
        data = {"targets": ["flow", "level"], "forcings": ["rain"], "horizon": 3 * (kind == "forecast")}
    evaluation = reviewed(dataset, {"members": 3}, **data)
    scores, site = running.indexed(evaluation.scores), "" if kind == "maps" else "median"
    assert list(evaluation.verdict.by_metric) == ["rmse", "crps"]
    for comparison in evaluation.verdict.comparisons:
        ratios = []
        for name, errors in comparison.errors.items():
            own, other = (
                scores["test", each, name, site, 0, comparison.metric] for each in ("model", comparison.baseline)
            )
            assert errors == pytest.approx((own, other), rel=1e-5)
            assert comparison.gains[name].value == pytest.approx(1 - own / other, abs=1e-4)
            ratios.append(own / other)
        assert comparison.overall.value == pytest.approx(1 - math.sqrt(ratios[0] * ratios[1]), abs=1e-4)


def test_an_untrained_map_model_is_level_with_persistence_and_a_constant_field_has_no_gain():
    dataset = synthetic.maps(steps=200)
    dataset["t2m"][:] = 280.0
    (comparison,) = (
        each for each in reviewed(dataset, stir=False).verdict.comparisons if each.baseline == "persistence"
    )
    assert (comparison.lost, list(comparison.gains)) == ([], ["msl"])
    assert (comparison.overall.size, comparison.overall.outcome) == ("level with", "unclear")


def test_the_interval_is_of_the_median_site_however_large_another_is():
    _, datamodule = running.prepared(synthetic.sites(steps=400, ids=["small", "middle", "large"]), horizon=1)
    index, windows = datamodule.store.index, datamodule.windows["train"]
    series, times, sites = ErrorSeries(index, windows), index.times[windows.future_rows], index.site_of[windows.first]
    noise = np.random.default_rng(0).uniform(0.5, 1.5, (2, len(sites), 1, 1))
    noise[:, sites == 1] = 1
    series.add("weight", "model", times, sites, np.ones_like(noise[0]))
    for name, errors, factors in zip(("model", "trees"), ([1, 8, 300], [2, 10, 100]), noise, strict=True):
        series.add("rmse", name, times, sites, (np.array(errors)[sites, None, None] * factors) ** 2)
    (comparison,) = series.verdict().comparisons
    assert comparison.errors == {"flow": (8, 10)}
    assert comparison.overall == (0.2, 0.2, 0.2)
    assert list(series.verdict().details("rmse")) == ["The model is better than trees at 2 of 3 sites."]


def against(baseline, *gain, variables=("flow",)):
    errors, gains = dict.fromkeys(variables, (1 - gain[0], 1.0)), dict.fromkeys(variables, Gain(*gain))
    return Comparison("rmse", baseline, errors, gains, Gain(*gain))


@pytest.mark.parametrize(
    ("best", "words"),
    [
        (against("trees", 0.1, 0.05, 0.15), "beats the best baseline, trees"),
        (against("trees", -0.1, -0.15, -0.05), "loses to the best baseline, trees"),
        (against("trees", 0.1, -0.05, 0.15), "is not clearly different from the best baseline, trees"),
        (against("trees", 0.1, math.nan, math.nan), "seems to beat the best baseline, trees"),
        (against("trees", -0.1, math.nan, math.nan), "seems to lose to the best baseline, trees"),
        (against("trees", 0.0, 0.0, 0.0), "is level with the best baseline, trees"),
        (
            Comparison("rmse", "oracle", {"flow": (1.0, 0.0)}, {}),
            "loses to the best baseline, oracle, which has no error at all",
        ),
    ],
)
def test_the_headline_is_of_the_best_baseline_and_claims_no_more_than_its_interval(best, words):
    comparisons = against("persistence", 0.3, 0.2, 0.4), best, against("climatology", 0.5, 0.4, 0.6)
    assert Verdict(comparisons, 100, 10).headline("rmse") == f"By RMSE the model {words}."


def test_advice_names_the_rivals_that_score_better():
    gains = {"persistence": -0.5, "linear": -0.1, "trees": -0.2, "process": 0.1}
    result = Verdict(tuple(against(name, gain, -1, 1) for name, gain in gains.items()), 100, 10)
    assert result.advised({"linear", "trees"}, may_blend=True).advice == (
        "Try model=trees or model=linear, or model=auto, which blends networks with such baselines."
    )
    assert result.advised({"linear", "process"}, may_blend=False).advice == "Try model=linear."
    assert result.advised({"process"}, may_blend=True).advice == ""


def test_the_terminal_gives_the_best_baseline_in_full_and_the_others_in_their_order(capsys):
    gains = {"climatology": (0.3, 0.2, 0.4), "persistence": (-0.25, -0.5, -0.125), "seasonal": (-0.01, -0.1, 0.1)}
    comparisons = [against(name, *gain, variables=("flow", "level")) for name, gain in gains.items()]
    print_verdict(Verdict(tuple(comparisons), 100, 10))
    assert capsys.readouterr().out.strip().splitlines() == [
        "By RMSE the model loses to the best baseline, persistence.",
        "  Overall RMSE: 25.0% above persistence (95% interval: 12.5% to 50.0%).",
        "  That is the geometric mean over 2 variables.",
        "  The model's RMSE is 1.0% above seasonal (may be chance) and 30.0% below climatology.",
        "By RMSE the model is worse than persistence for flow, level; and than seasonal for flow, level, though that "
        "may be chance.",
    ]


def test_a_baseline_without_a_spread_for_one_target_does_not_win_there():
    task, datamodule = running.prepared(synthetic.sites(), {"members": 3}, targets=["flow", "level"])
    task.fitted_spread.fill_(1.0)
    task.fitted_spread[..., 1] = math.nan  # As where validation holds no value of a target.
    evaluation = WindowEvaluation.of_split(task, datamodule, "test")
    evaluation.score()
    gaussian = next(each for each in evaluation.verdict.by_metric["crps"] if each.baseline == "gaussian")
    assert list(gaussian.gains) == ["flow"]
    assert "level" not in gaussian.lost
