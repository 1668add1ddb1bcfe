"""The artificial gaps, what a model sees around them, and the fills of drivers."""

import numpy as np
import pytest
import torch

import hybridcast
from hybridcast.core.data_settings import DataSettings
from hybridcast.core.time_axis import DAY, TimeAxis
from hybridcast.data.batches import batch_first
from hybridcast.data.gaps.artificial import gap_lengths
from hybridcast.data.gaps.drivers import filled_drivers
from hybridcast.data.gaps.weather import RADIATION, find_driver
from hybridcast.data.splits import rows_of
from hybridcast.tasks.baselines.gap_filling import LinearInterpolation, MarginalDistributionSampling
from hybridcast.tasks.gaps.features import LINE
from hybridcast.tasks.gaps.task import Parts
from tests.gaps import made_up

TOWER = "model=mlp model.width=8 data=series data.gaps=true data.targets=[nee] data.forcings=[wind,sw_in]"


def served(data, *words):
    datamodule = hybridcast.make_datamodule(hybridcast.compose(*TOWER.split(), *words), data)
    return hybridcast.make_task(datamodule), datamodule


def rows(datamodule, split):
    return rows_of(datamodule.store.index, datamodule.info.segments, split)


@pytest.fixture(scope="module")
def tower():
    return served(made_up.tower())


@pytest.mark.parametrize(
    ("step", "gaps", "lengths"),
    [
        ({"seconds": 1800}, True, [2, 48, 336, 1440]),
        ({"seconds": 3 * 3600}, True, [1, 8, 56, 240]),
        ({"seconds": DAY}, True, [1, 7, 30]),
        ({"months": 1}, True, [1, 3, 12]),
        ({"seconds": 3600}, ["10d", "6h"], [6, 240]),
    ],
)
def test_the_lengths_suit_the_step(step, gaps, lengths):
    data = DataSettings(source="series", history=None, horizon=0, gaps=gaps)
    assert gap_lengths(data, TimeAxis("standard", **step)) == lengths


def test_gaps_have_their_lengths_never_touch_and_do_not_follow_the_seed(tower):
    _, datamodule = tower
    index, val, test = datamodule.store.index, rows(datamodule, "val"), rows(datamodule, "test")
    begins, ends = index.stretches(val | test)
    assert set(ends - begins) == {2, 48}  # A week is too long for two months.
    assert not (val & test).any()
    assert (val.mean(), test.mean()) == pytest.approx((0.10, 0.16), abs=0.01)
    assert served(made_up.tower(), "seed=5")[1].info.segments == datamodule.info.segments


@pytest.mark.parametrize(("changed", "unaware"), [("test", ["train", "val"]), ("val", ["train", "test"])])
def test_a_held_out_value_reaches_no_statistic_no_input_and_no_other_splits_truth(tower, changed, unaware):
    task, datamodule = tower
    data = made_up.tower()
    data["nee"][0, rows(datamodule, changed)] += 50
    _, other = served(data)
    assert other.info.statistics == datamodule.info.statistics
    np.testing.assert_array_equal(other.info.climatology.table, datamodule.info.climatology.table)
    for split in ("train", "val", "test"):
        ours, theirs = (each.batches(split)[np.arange(60)] for each in (datamodule, other))
        torch.testing.assert_close(ours.streams, theirs.streams, rtol=0, atol=0, equal_nan=True)
        assert torch.equal(ours.truth.nan_to_num(), theirs.truth.nan_to_num()) == (split in unaware)
        assert ours.past.numel() == ours.future.numel() == 0
    for kind in (MarginalDistributionSampling, LinearInterpolation):
        np.testing.assert_array_equal(*(kind(task, each.stores[changed]).filled for each in (datamodule, other)))


def test_training_hides_what_it_scores_and_shows_both_sides(tower):
    _, datamodule = tower
    batch, reach = datamodule.batches("train")[np.arange(60)], datamodule.info.window.reach
    seen, truth = batch_first(batch.streams["surroundings"])[..., 0], batch_first(batch.truth)[..., 0]
    assert truth.isfinite().any(dim=1).all()
    assert not (seen[:, reach:-reach].isfinite() & truth.isfinite()).any()
    assert (seen[:, :reach].isfinite().any(dim=1) & seen[:, -reach:].isfinite().any(dim=1)).sum() > 40


def test_the_first_guesses_follow_the_light_through_a_gap_and_draw_a_true_line(tower):
    task, datamodule = tower
    batch = datamodule.batches("test")[np.arange(len(datamodule.windows["test"]))]
    features, truth = task.features(batch), batch_first(batch.truth)
    guesses = [task.targets.inverse(features.level + features.spread * each) for each in features.guesses.unbind(3)]
    assert (guesses[1] - truth).square().nanmean().sqrt() < 0.2  # The noise is 0.1, and the flux varies by 5.
    line = LinearInterpolation(task, datamodule.stores["test"]).predict(batch).values
    torch.testing.assert_close(guesses[LINE][truth.isfinite()], line[truth.isfinite()], rtol=0, atol=1e-4)


def test_mds_compares_steps_by_radiation_wherever_it_is_listed(tower):
    task, datamodule = tower
    mds, store = MarginalDistributionSampling(task, datamodule.stores["test"]), datamodule.stores["test"]
    assert mds.compared == ["sw_in"]
    assert np.sqrt(np.nanmean((mds.filled[0, :, 0] - store.values[:, 0]) ** 2)) < 0.3


@pytest.mark.parametrize(
    ("name", "found"), [("SW_IN_F", True), ("Rg", True), ("SW_IN_POT", False), ("swc", False), ("SW_OUT", False)]
)
def test_radiation_is_told_by_its_name(name, found):
    assert find_driver(RADIATION, (name,), {name: {}}) == (name if found else None)


def test_a_drivers_gap_follows_its_cycle_and_the_other_drivers():
    random, steps = np.random.default_rng(0), np.arange(24 * 60)
    weather = 3 * random.normal(size=60).repeat(24)
    whole = np.column_stack([5 * np.sin(2 * np.pi * steps / 24) + weather, 2 * weather, np.full(len(steps), np.nan)])
    values = whole.copy()
    values[500:600, 0] = values[:3, 1] = np.nan
    filled = filled_drivers(values, 24)
    np.testing.assert_array_equal(filled[np.isfinite(values)], values[np.isfinite(values)])
    np.testing.assert_allclose(filled[500:600, 0], whole[500:600, 0], atol=0.5)
    assert np.isfinite(filled[:, :2]).all()
    assert np.isnan(filled[:, 2]).all()


def test_filled_radiation_is_dark_at_night_and_keeps_its_days_and_seasons_in_a_long_gap():
    random, steps = np.random.default_rng(0), np.arange(24 * 730)
    sun = np.sin(2 * np.pi * (steps / 24 - 0.25)).clip(min=0) * (500 - 300 * np.cos(2 * np.pi * steps / (24 * 365)))
    clearness = random.uniform(0.5, 1.5, 730).repeat(24)
    values, gap = np.column_stack([sun * clearness, 10 * clearness]), slice(24 * 10, 24 * 355)
    values[gap, 0] = np.nan
    filled = filled_drivers(values, 24)[gap, 0]
    assert filled[sun[gap] == 0].max() < 0.01
    assert np.sqrt(np.mean((filled - (sun * clearness)[gap]) ** 2)) < 70  # The seasons alone vary by about 100.


def test_the_line_gets_its_share_at_the_site_where_it_is_right_and_none_far_from_a_measured_value():
    words = "data.targets=[head] data.forcings=[rain]"
    task, _ = served(made_up.whole_rivers(200), *words.split())
    site = torch.arange(2).repeat_interleave(500)
    truth, noise = torch.randn(2, 1000, 1, 1, generator=torch.Generator().manual_seed(0))
    network, line = truth + noise, truth + noise * (1 + 3 * site[:, None, None]) * site[:, None, None]
    parts = Parts(network, network, line, nearness=torch.ones_like(truth), sizes=torch.ones_like(truth))
    task._fit_shares(parts, site, truth)
    assert task.line_share[:2, 0].tolist() == pytest.approx([1, 0], abs=0.03)
    assert torch.equal(task._blend(parts._replace(nearness=0 * truth), site), network)
