import numpy as np
import pytest
import torch
import xarray as xr

from hybridcast.data.batches import Batches
from hybridcast.data.tiles import Tiling
from tests import running, synthetic


def wide_maps(longitudes):
    noise = np.random.default_rng(0).normal(280, 7, (30, 29, len(longitudes))).astype("f4")
    coords = {"time": xr.date_range("2001", periods=30), "lat": np.linspace(-70, 70, 29), "lon": longitudes}
    return xr.Dataset({"t2m": (("time", "lat", "lon"), noise)}, coords)


@pytest.fixture(scope="module", params=[np.arange(50.0), np.arange(50) * 7.2], ids=["regional", "global"])
def tiled(request):
    return running.prepared(wide_maps(request.param), tile=[12, 16], model={"patch": 4})


@pytest.mark.parametrize("seed", range(20))
def test_tiles_cover_any_grid_and_stay_inside_it(seed):
    random = np.random.default_rng(seed)
    grid = tuple(random.integers(2, 40, 2).tolist())
    tiling = Tiling(grid, tuple(random.integers(1, np.add(grid, 1)).tolist()), wraps=bool(seed % 2))
    for corners in (tiling.cover(), tiling.random_corners(seed, np.arange(20))):
        assert (corners >= 0).all()
        assert (corners + tiling.shape <= grid)[:, : 2 - tiling.wraps].all()
    weight = np.zeros(grid)
    np.add.at(weight, tiling.cells(tiling.cover()), tiling.taper())
    assert weight.min() > 0


def test_a_training_tile_is_that_part_of_the_whole_map(tiled):
    task, data = tiled
    tiles = Batches(data.store, data.windows["train"], task.info.sites, data.tiling)
    batch, whole = tiles[np.arange(60)], running.whole_batch(data)
    assert (batch.corner[:, 1] + 16 > 50).any() == task.info.domain.periodic
    for sample, (y, x) in enumerate(batch.corner.tolist()):
        for part in ("past", "truth"):
            expected = getattr(whole, part)[sample // tiles.per_window].roll(-x, -1)[..., y : y + 12, :16]
            assert torch.equal(getattr(batch, part)[sample], expected)


def test_blending_tiles_that_agree_changes_nothing(tiled, monkeypatch):
    task, _ = tiled
    monkeypatch.setattr(task.network, "forward", lambda tiles: 3 * tiles[:, 1:])
    features = torch.randn(2, 2, 29, 50, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(task.run_tiled(features), 3 * features[:, 1:])


def test_tiles_that_disagree_leave_no_seam(tiled, monkeypatch):
    """Each tile answers with its own mean of a wave. Laid side by side they would jump by the whole difference."""
    task, _ = tiled
    monkeypatch.setattr(task.network, "forward", lambda tiles: tiles.mean((2, 3), keepdim=True).expand_as(tiles))
    wave = torch.sin(2 * torch.pi * torch.arange(50) / 50).expand(1, 1, 29, 50)
    columns = np.unique(task.tiling.cover()[:, 1])
    answers = torch.stack([wave[0, 0, 0].roll(-int(x))[:16].mean() for x in columns])
    row = task.run_tiled(wave)[0, 0, 14]
    row = torch.cat([row, row[:1]]) if task.tiling.wraps else row
    assert row.diff().abs().max() < 0.4 * answers.diff().abs().max()
    assert row.max() - row.min() > 0.9 * (answers.max() - answers.min())


def test_a_model_that_learnt_on_tiles_forecasts_the_whole_grid(here):
    path = running.saved(synthetic.maps(), here / "maps.nc")
    running.train(here / "run", path, f"{running.MAPS} data.tile=[4,6] optimizer.lr=0.03", steps=100)
    rmse = running.read_scores(here / "run")["test", :, "t2m", "", 1, "rmse"]
    assert rmse["model"] < 0.7 * rmse["persistence"]
    running.succeed("predict checkpoint=run data.path=maps.nc output=forecast.nc")
    with xr.open_dataset(here / "forecast.nc") as forecast:
        assert forecast.t2m.count() == forecast.t2m.size == 3 * 5 * 8
