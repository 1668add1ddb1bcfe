import numpy as np
import pytest
import torch
import xarray as xr
from scores.probability import crps_for_ensemble

from hybridcast.scores.distributions import Gaussian, MeanCentredQuantiles, Members, PooledForecasts, Quantiles


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


@pytest.mark.parametrize("members", [2, 3, 8])
def test_the_fair_crps_agrees_with_the_scores_package(members):
    values, truth = 3 * normal(members, 50), normal(50, seed=1)
    theirs = crps_for_ensemble(
        xr.DataArray(values.numpy(), dims=["member", "case"]),
        xr.DataArray(truth.numpy(), dims="case"),
        "member",
        method="fair",
        preserve_dims=["case"],
    )
    np.testing.assert_allclose(Members(values).crps(truth), theirs, atol=1e-12)


@pytest.mark.parametrize(("members", "nominal"), [(2, 1 / 3), (9, 0.8), (19, 0.9), (50, 0.9)])
def test_a_calibrated_ensemble_of_any_size_has_its_nominal_coverage_and_a_ratio_of_one(members, nominal):
    ensemble, truth = Members(normal(members, 40_000)), normal(40_000, seed=1)
    lower, upper = ensemble.interval
    assert ensemble.nominal == pytest.approx(nominal)
    assert ((lower <= truth) & (truth <= upper)).double().mean() == pytest.approx(nominal, abs=0.01)
    error = (ensemble.centre - truth).square().mean()
    assert ensemble.inflation * ensemble.variance.mean() / error == pytest.approx(1, abs=0.03)


def test_three_forms_of_one_normal_distribution_have_one_crps():
    truth = torch.tensor([-4.0, 1.0, 2.5], dtype=torch.float64)
    exact = Gaussian(torch.ones(3).double(), torch.tensor(2.0)).crps(truth)
    assert exact[1] == pytest.approx(2 * (2**0.5 - 1) / np.pi**0.5)
    levels = tuple(k / 200 for k in range(1, 200))
    values = 1 + 2 * torch.special.ndtri(torch.tensor(levels).double())[:, None].expand(-1, 3)
    quantiles = Quantiles(values, levels)
    np.testing.assert_allclose(quantiles.crps(truth), exact, rtol=2e-3)
    np.testing.assert_allclose(quantiles.variance, 4, rtol=1e-5)
    np.testing.assert_allclose(Members(1 + 2 * normal(20_000, 3)).crps(truth), exact, rtol=0.03)


@pytest.mark.parametrize("values", [[-1.0, 0.5, 0.7, 4.0], [0.0, 0.0, 0.0, 3.0], [2.0, 2.0, 2.0, 2.0]])
def test_the_crps_of_quantiles_is_that_of_an_ensemble_drawn_from_them(values):
    levels, truth = (0.1, 0.5, 0.6, 0.95), torch.tensor([-3.0, 0.0, 0.6, 2.0, 9.0]).double()
    drawn = torch.from_numpy(np.interp((np.arange(20_000) + 0.5) / 20_000, levels, values))[:, None].expand(-1, 5)
    quantiles = MeanCentredQuantiles(torch.tensor(values).double()[:, None].expand(-1, 5), levels)
    np.testing.assert_allclose(quantiles.crps(truth), PooledForecasts(drawn).crps(truth), atol=1e-5)
    np.testing.assert_allclose(quantiles.centre, drawn.mean(0), atol=1e-5)


def test_few_quantiles_score_no_better_than_their_whole_distribution():
    levels, truth = (0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95), torch.special.ndtri((torch.arange(2000) + 0.5) / 2000)
    quantiles = Quantiles(torch.special.ndtri(torch.tensor(levels))[:, None], levels)
    whole = Gaussian(torch.zeros(1), torch.ones(1)).crps(truth).mean()
    assert 1 < quantiles.crps(truth).mean() / whole < 1.005
    assert quantiles.quantile_score(truth).mean() / whole == pytest.approx(0.965, abs=0.002)


def test_a_normal_distribution_without_spread_is_scored_by_its_error():
    crps = Gaussian(torch.tensor([1.0, 1.0]), torch.tensor(0.0)).crps(torch.tensor([1.0, -2.0]))
    assert crps.tolist() == [0.0, 3.0]
