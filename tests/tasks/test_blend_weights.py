"""A blend's weights, fitted to errors that are made up so that the best ones are known."""

import numpy as np
import pytest
import torch

from hybridcast.data.batches import Batches
from hybridcast.tasks.blend.weights import ValidationErrors, minimise_on_simplex
from tests import synthetic
from tests.running import prepared

LEADS = 6


@pytest.fixture(scope="module")
def record():
    """A datamodule with about a thousand training windows at each of two sites."""
    _, datamodule = prepared(synthetic.sites(steps=1500, ids=("a", "b")), horizon=LEADS)
    return datamodule


def coordinates(record, windows):
    return Batches(record.store, record.windows["train"], record.info.sites)[np.arange(windows)].coordinates


def fitted(record, errors):
    """Fit (part, window, lead, target) errors, as those of the record's first windows."""
    gathered = ValidationErrors(record.store.index, record.info.window)
    gathered.add(coordinates(record, errors.shape[1]), errors)
    return gathered.fit()


def noise(parts, windows, targets=1, seed=0):
    return torch.randn(parts, windows, LEADS, targets, generator=torch.Generator().manual_seed(seed))


def test_independent_errors_are_weighted_by_their_inverse_variances_for_each_target(record):
    deviations = torch.tensor([[1.0, 2.0, 2.0], [3.0, 1.0, 1.5]])
    weights, _ = fitted(record, noise(3, 2000, targets=2) * deviations.T[:, None, None])
    best = deviations**-2 / (deviations**-2).sum(1, keepdim=True)
    torch.testing.assert_close(weights, best.expand(LEADS, 2, 3), atol=0.06, rtol=0)
    torch.testing.assert_close(weights.sum(-1), torch.ones(LEADS, 2))


def test_a_part_that_only_adds_noise_to_another_gets_little_weight_and_none_is_negative(record):
    first, extra = noise(2, 2000)
    weights, _ = fitted(record, torch.stack([first, first + extra, 2 * first]))
    assert weights[..., 0].min() > 0.9
    assert weights[..., 2].eq(0).all()  # Without a bound it would be −1, and cancel the error.


def test_the_weights_follow_the_lead(record):
    growing = torch.linspace(0.3, 3, LEADS)[:, None]
    weights, _ = fitted(record, noise(2, 2000) * torch.stack([growing, growing.flip(0)])[:, None])
    assert (weights[:, 0, 0].diff() < 0).all()
    assert weights[0, 0, 0] > 0.9
    assert weights[-1, 0, 0] < 0.3


def test_a_large_site_counts_no_more_than_a_small_one(record):
    errors = noise(2, 2000)
    second = torch.from_numpy(record.store.index.site_of[coordinates(record, 2000).windows.first] == 1)
    errors[0, second] *= 3
    errors[1, ~second] *= 3
    weights, _ = fitted(record, errors)
    errors[:, second] *= 1000
    torch.testing.assert_close(fitted(record, errors)[0], weights)
    assert (weights - 0.5).abs().max() < 0.1


def test_one_flood_does_not_decide_the_weights(record):
    errors = noise(2, 500) * torch.tensor([1.0, 2.0])[:, None, None, None]
    errors[0, 250], errors[1, 250] = 60, 40  # By least squares, this would leave the better part under half the weight.
    assert fitted(record, errors)[0][..., 0].min() > 0.6


def test_a_short_record_gets_weights_nearer_to_the_inverse_variances(record):
    first, extra = noise(2, 20)
    errors = torch.stack([first, first + extra / 2])
    short, long = (fitted(record, errors.repeat(1, copies, 1, 1))[0][..., 1].mean() for copies in (1, 50))
    assert long + 0.1 < short < 0.5


@pytest.mark.parametrize("value", [0.0, torch.nan])
def test_a_target_without_errors_or_observations_gets_equal_weights(record, value):
    errors = noise(3, 50, targets=2)
    errors[..., 1] = value
    weights, cross_fit = fitted(record, errors)
    for each in (weights[None], cross_fit.weights):
        torch.testing.assert_close(each[:, :, 1], torch.full((len(each), LEADS, 3), 1 / 3))


def test_the_weights_of_a_time_ignore_the_errors_at_it_and_within_a_horizon_of_it(record):
    errors, times = noise(3, 200), coordinates(record, 200).valid_times
    before = fitted(record, errors)[1].at(times)
    for moment in np.unique(times)[::17]:
        near = torch.from_numpy(np.abs(times - moment) <= LEADS * record.info.time_axis.duration)
        changed = errors.clone()
        changed[0, near] += 1000
        after = fitted(record, changed)[1].at(times)
        assert torch.equal(after[times == moment], before[times == moment])
        assert not torch.equal(after, before)


def test_cross_fitting_credits_a_blend_of_pure_noise_with_no_skill_and_fitting_on_everything_would(record):
    """No weights have a lower expected error than equal ones here, so any gain over them is flattery."""
    errors, times = noise(4, 60, targets=300), coordinates(record, 60).valid_times
    weights, cross_fit = fitted(record, errors)
    equal = errors.mean(0).square().mean()
    flattered, honest = (
        (errors.movedim(0, -1) * each).sum(-1).square().mean() for each in (weights, cross_fit.at(times))
    )
    assert flattered < 0.995 * equal
    assert honest > equal


def test_no_point_of_the_simplex_beats_the_minimum():
    generator = torch.Generator().manual_seed(0)
    factors = torch.randn(50, 4, 5, generator=generator, dtype=torch.float64) + 1
    matrices = factors @ factors.mT
    best = minimise_on_simplex(matrices)
    others = torch.from_numpy(np.random.default_rng(0).dirichlet([0.3] * 4, 2000))
    assert best.min() == 0
    lowest = torch.einsum("np,mpq,nq->mn", others, matrices, others).amin(1)
    assert (torch.einsum("mp,mpq,mq->m", best, matrices, best) <= lowest + 1e-9).all()
