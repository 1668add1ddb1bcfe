import pytest
import torch

from hybridcast.scores.distributions import PooledForecasts
from hybridcast.tasks.baselines.raw import filled_members
from hybridcast.tasks.postprocessing.emos import Emos, censored_logistic_crps
from hybridcast.tasks.postprocessing.predictors import Anchored, Group


@pytest.mark.parametrize("bounds", [(-torch.inf, torch.inf), (0.0, torch.inf), (0.0, 1.5)])
def test_the_crps_is_that_of_a_large_censored_ensemble(bounds):
    truth, bounds = torch.tensor([0.0, 0.4, 1.5]).double(), torch.tensor(bounds).double()
    members = (0.3 + 0.8 * ((torch.arange(50_000).double() + 0.5) / 50_000).logit()).clamp(*bounds)
    expected = PooledForecasts(members[:, None]).crps(truth)
    found = censored_logistic_crps(torch.tensor(0.3), torch.tensor(0.8), truth, *bounds)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)


def test_a_censored_regression_recovers_each_site_s_location_and_the_scale():
    generator = torch.Generator().manual_seed(0)
    columns, place = torch.randn(6000, 1, 3, generator=generator), torch.arange(6000) % 2
    location, scale = 0.2 + columns[..., 0] * (0.5 + place[:, None]), 0.4 * (0.3 * columns[..., 1]).exp()
    truth = (location + scale * torch.rand(6000, 1, generator=generator).logit()).clamp_min(0)
    anchored = Anchored(torch.zeros(6000, 1), torch.ones(6000, 1), columns)
    emos = Emos(1, [Group.FORECAST, Group.FORECAST, Group.RELATED], places=2)
    emos.fit(anchored, place, truth, torch.tensor([0.0, torch.inf]), torch.arange(6000))
    found_location, found_scale = emos(anchored, place)
    assert (found_location - location).abs().mean() < 0.05
    assert (found_scale / scale - 1).abs().mean() < 0.07


def test_the_members_that_are_there_stand_in_for_the_missing():
    members = torch.tensor([[3.0, torch.nan], [torch.nan, torch.nan], [1.0, torch.nan]])
    expected = torch.tensor([[1.0, 3.0, 1.0, 3.0], [torch.nan] * 4]).T
    torch.testing.assert_close(filled_members(members, 4), expected, equal_nan=True)
