import pytest
import torch

from hybridcast.tasks.inflation import FittedInflation, area_means, inflated, inflated_to_error
from tests import synthetic
from tests.running import MAPS, read_scores, saved, succeed, train, weights

AREA = torch.linspace(0.2, 1.8, 5)[:, None].expand(5, 8)
UNBOUNDED = torch.tensor([-torch.inf, torch.inf])
ERRORS = torch.full((3, 2), 4.0)


def members(scatter, leads=3, cases=2):
    return 5 + scatter * torch.randn(4, cases, leads, 2, 5, 8, generator=torch.Generator().manual_seed(0))


def spread_over_error(folder, split):
    scores = read_scores(folder).reset_index()
    return scores.query(f"split == '{split}' and forecast == 'model' and metric == 'spread_error_ratio'")["value"]


def test_the_spread_becomes_the_error_of_the_mean_which_stays():
    close = members(0.1, leads=5)
    wide = inflated_to_error(close, ERRORS, AREA, UNBOUNDED)
    torch.testing.assert_close(wide.mean(0), close.mean(0))
    spread = (area_means(wide.var(0), AREA) * 5 / 4).sqrt()
    torch.testing.assert_close(spread, torch.full_like(spread, 2.0), atol=0.01, rtol=0)


@pytest.mark.parametrize("scatter", [0.0, 3.0])
def test_members_that_are_equal_or_wide_enough_stay(scatter):
    torch.testing.assert_close(inflated_to_error(members(scatter), ERRORS, AREA, UNBOUNDED), members(scatter))


def test_no_member_crosses_a_bound():
    close = members(0.1)
    wide = inflated(close, close.mean(0), torch.full((3, 2), 30.0), torch.tensor([4, torch.inf]))
    assert wide.min() == 4
    torch.testing.assert_close(wide.mean(0), close.mean(0), atol=1e-3, rtol=0)


def test_fitted_factors_are_the_truths_scatter_over_the_members_and_fade_later():
    forecasts, wanted = members(1.0, leads=2, cases=400), torch.tensor([[1.2, 1.0], [1.6, 0.9]])
    scatter = wanted[..., None, None]
    truth = 5 + scatter * torch.randn(forecasts.shape[1:], generator=torch.Generator().manual_seed(1))
    truth[:, :, :, 0] = torch.nan
    inflation = FittedInflation(2, 2)
    inflation.fit([(forecasts, torch.full_like(truth, 5), truth)], AREA)
    torch.testing.assert_close(inflation.factors, wanted, atol=0.03, rtol=0)
    longer = members(1.0, leads=4)
    gains = inflation(longer, torch.tensor(5.0), UNBOUNDED).std(0) / longer.std(0)
    assert gains[0, :, 0, 0, 0].tolist() == pytest.approx([1.2, 1.6, 1.4, 1.3], abs=0.03)


def test_an_ensembles_spread_is_right_at_every_lead_of_validation(here):
    line = f"{MAPS} model.members=3 ensemble.start=0 ensemble.lr_factor=1 optimizer.lr=0.03"
    train("run", saved(synthetic.maps(), "maps.nc"), line, steps=40)
    assert spread_over_error("run", "val").tolist() == pytest.approx([1.0] * 8, abs=1e-3)


@pytest.mark.parametrize(("inflate", "lowest", "highest"), [("true", 0.85, 1.15), ("false", 0, 0.5)])
def test_several_seeds_spread_as_far_as_they_err(inflate, lowest, highest, here):
    path = saved(synthetic.maps(300), "maps.nc")
    for seed, kind in enumerate(["vit", "unet"]):
        line = MAPS if kind == "vit" else MAPS.replace("vit", "unet").replace("model.heads=2", "")
        train(kind, path, f"{line} seed={seed} ensemble.inflate={inflate}")
    assert ("moved apart" in succeed("evaluate checkpoint=[vit,unet] output=out").err) == (inflate == "true")
    ratios = spread_over_error("out", "test")
    assert len(ratios) == 8
    assert ratios.between(lowest, highest).all()


def test_a_refit_keeps_the_spread_that_validation_found(here):
    train("run", saved(synthetic.maps(), "maps.nc"), f"{MAPS} model.members=2 data.split.refit=true")
    factors = weights("run/model.ckpt")["inflation.factors"]
    assert (factors != 1).all()
    assert torch.equal(weights("run/refit/model.ckpt")["inflation.factors"], factors)
