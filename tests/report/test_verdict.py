import math

import numpy as np
import pytest

from hybridcast.evaluation import verdict
from hybridcast.evaluation.verdict import Comparison, Gain, Verdict, block_length, interval, resampled_sums
from hybridcast.evaluation.windows import WindowEvaluation
from hybridcast.report.sections.opening import headline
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
        bounds = [interval(sums, steps // block) for sums in resampled_sums(noise[-steps:], block).T]
        return np.mean([lower < 0 < upper for lower, upper in bounds])

    assert 0.91 < coverage(block_length(steps, 1)) < 0.98
    assert coverage(1) < 0.7


def test_a_block_is_no_shorter_than_a_forecast_and_few_blocks_give_no_interval():
    assert (block_length(400, 1), block_length(400, 96)) == (20, 96)
    assert np.isnan(interval(np.arange(100.0), blocks=4)).all()


@pytest.mark.parametrize("kind", ["maps", "forecast", "simulation"])
def test_the_verdict_agrees_with_the_scores(kind, monkeypatch):
    monkeypatch.setattr(verdict, "MAX_BINS", 17)
    if kind == "maps":
        dataset, data = synthetic.maps(steps=200), {}
        dataset["t2m"][::3, 1] = np.nan
    else:
        dataset = synthetic.sites()
        dataset["flow"][2, 180:190] = np.nan
        data = {"targets": ["flow", "level"], "forcings": ["rain"], "horizon": 3 * (kind == "forecast")}
    evaluation = reviewed(dataset, {"members": 3}, **data)
    scores = running.indexed(evaluation.scores)
    assert list(evaluation.verdict.by_metric) == ["rmse", "crps"]
    for comparison in evaluation.verdict.comparisons:
        ratios = []
        for name, errors in comparison.errors.items():
            own, other = (
                scores["test", each, name, "", 0, comparison.metric] for each in ("model", comparison.baseline)
            )
            assert errors == pytest.approx((own, other), rel=1e-5)
            assert comparison.gains[name].value == pytest.approx(1 - own / other, abs=1e-4)
            ratios.append(own / other)
        assert comparison.overall.value == pytest.approx(1 - math.sqrt(ratios[0] * ratios[1]), abs=1e-4)


def test_an_untrained_map_model_is_level_with_persistence_and_a_constant_field_has_no_gain():
    dataset = synthetic.maps(steps=200)
    dataset["t2m"][:] = 280.0
    comparison = reviewed(dataset, stir=False).verdict.comparisons[0]
    assert (comparison.baseline, comparison.lost, list(comparison.gains)) == ("persistence", [], ["msl"])
    assert (comparison.overall.size, comparison.overall.outcome) == ("level with", "unclear")


def test_the_words_claim_no_more_than_the_intervals():
    def comparison(baseline, *gain):
        return Comparison("rmse", baseline, {"flow": (1 - gain[0], 1.0)}, {"flow": Gain(*gain)}, Gain(*gain))

    comparisons = [
        comparison("climatology", 0.3, 0.2, 0.4),
        comparison("persistence", -0.25, -0.5, -0.125),
        comparison("seasonal", -0.01, -0.1, 0.1),
        comparison("process", 0.2, math.nan, math.nan),
    ]
    assert headline(comparisons) == (
        "By RMSE the model beats climatology, loses to persistence, is not clearly different from seasonal, and seems "
        "to beat process."
    )
    assert (comparisons[1].overall.size, comparisons[1].overall.bounds) == ("25.0% above", "12.5% to 50.0%")
    assert Verdict(tuple(comparisons), 100, 10).defeats() == [
        "By RMSE the model is worse than persistence for flow; and than seasonal for flow, though that may be chance."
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
