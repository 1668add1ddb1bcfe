"""What a convolutional map network starts from: its sizes, the normals and the regression."""

import numpy as np
import pytest
import torch

import hybridcast
from hybridcast.core.registry import Trust
from hybridcast.core.settings import ModelSettings
from hybridcast.models.layouts import MapLayout
from hybridcast.tasks.map_sizing import with_network_sizes
from hybridcast.tasks.networks import NetworkFactory
from tests import synthetic
from tests.running import prepared, saved, train, weights, whole_batch

LEVELLED = {"levels": None, "climatology": True}


def seasons(steps, freq):
    """Maps of a pure cycle of the year and the day, with another amplitude in every cell."""
    data = synthetic.maps(steps, freq)[["t2m"]]
    days = (data.time - data.time[0]) / np.timedelta64(1, "D")
    cycles = np.sin(2 * np.pi * days / 365.2425) + 0.5 * np.cos(2 * np.pi * days)
    return data.assign(t2m=data.t2m.copy(data=(280 + cycles * (data.t2m[0] - 270)).values.astype("f4")))


def test_the_normals_follow_the_year_and_the_day_in_each_cell():
    task, datamodule = prepared(seasons(2400, "12h"), LEVELLED)
    batch = whole_batch(datamodule, "test")
    assert task.normals.harmonics == 2
    torch.testing.assert_close(task.normals_at(batch, 5)[:, 2:], task.targets(batch.truth), atol=0.05, rtol=0)


def test_part_of_a_year_gives_normals_without_seasons():
    task, datamodule = prepared(synthetic.maps(100, "1D"), LEVELLED)
    normals = task.normals_at(whole_batch(datamodule, "test"), 5)
    assert task.normals.harmonics == 0
    assert torch.allclose(normals, normals[:1, :1])


def test_an_untrained_network_is_the_regression_on_each_cells_own_past():
    data = synthetic.maps(400, "1D")[["t2m"]]
    values = np.random.default_rng(0).standard_normal(data.t2m.shape)
    for step in range(1, len(values)):
        values[step] -= 0.8 * values[step - 1]
    task, datamodule = prepared(data.assign(t2m=data.t2m.copy(data=280 + values)), LEVELLED)
    batch = whole_batch(datamodule, "test")
    best = 280 - 0.8 * (batch.past[:, -1] - 280)
    assert (task.predict(batch).values[:, 0] - best).square().mean().sqrt() < 0.15


def test_the_truth_reaches_no_forecast():
    task, datamodule = prepared(synthetic.maps(), LEVELLED)
    batch = whole_batch(datamodule, "test")
    assert torch.equal(task.predict(batch).values, task.predict(batch.replace(truth=batch.truth + 50)).values)


@pytest.mark.parametrize(
    ("shape", "periodic", "maps", "expected"),
    [
        ((21, 31), False, 17_000, {"patch": [4, 4], "levels": [32, 48], "level_depth": 0, "shifts": False}),
        ((73, 144), True, 250, {"patch": [8, 8], "levels": [24, 32, 48], "level_depth": 1, "shifts": True}),
        ((90, 180), True, 250, {"patch": [8, 9]}),
        ((5, 6), False, 250, {"patch": [2, 2], "levels": [48]}),
        ((721, 1440), True, 250, {"patch": [32, 32]}),
    ],
)
def test_sizes_follow_the_maps(shape, periodic, maps, expected):
    sizes = with_network_sizes(ModelSettings(kind="vit", levels=None, heads=4), shape, periodic, 2, maps).options
    assert {key: sizes[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("keys", "small", "large"),
    [
        ({"kind": "vit", "levels": None, "window": "auto"}, [8, 8], [16, 16]),
        ({"kind": "vit", "levels": [], "window": "auto"}, None, 16),
        ({"kind": "vit", "levels": []}, None, None),
        ({"kind": "seq2seq", "window": "auto"}, 4, 16),
    ],
)
def test_with_windows_patches_stay_small(keys, small, large):
    sized = [with_network_sizes(ModelSettings(**keys, patch=None), shape, True) for shape in ((73, 144), (721, 1440))]
    assert [each.options["patch"] for each in sized] == [small, large]


def test_sizes_that_are_given_stay():
    model = ModelSettings(kind="vit", levels=None, width=48, patch=8, shifts=False, level_depth=0)
    sizes = with_network_sizes(model, (21, 31), maps=50).options
    assert sizes == {"levels": [16, 16, 24], "width": 48, "patch": 8, "shifts": False, "level_depth": 0}


@pytest.mark.parametrize("words", ["model.levels=[]", "model.stem=[8]", "model.kind=my.Network", "task.kind=my.Task"])
def test_the_plain_transformer_keeps_its_own_recipe(words):
    config = hybridcast.compose("model=vit", words)
    assert not config["model"]["levels"]
    assert [config["model"][key] for key in ("climatology", "width", "depth")] == [None, 128, 4]
    assert config["optimizer"]["averaging"] == config["ensemble"]["detail"] == 0


def test_the_detail_loss_prefers_members_that_are_as_rough_as_the_truth():
    task, datamodule = prepared(synthetic.maps(), LEVELLED)
    batch = whole_batch(datamodule)
    truth = task.targets(batch.truth)
    noise = torch.randn(4, *truth.shape, generator=torch.Generator().manual_seed(0))
    given = truth, task.first_guess(batch), batch.site, task.area
    losses = [task.detail_loss(size * noise, *given) for size in (0.3, 1.0, 3.0)]
    assert losses[0] > losses[1] < losses[2]
    assert task.detail_loss(truth + noise[..., :1, :1], *given) < 1e-5


def test_a_unet_is_fine_tuned_at_its_own_sizes_and_its_kernels_train_with_muon(here):
    train("parent", saved(synthetic.maps(), "a.nc"), "model=unet data=grid model.patch=4 model.levels=[4,6]")
    config = hybridcast.compose("init_from=parent")
    assert [config["model"][key] for key in ("kind", "width", "levels", "patch")] == ["unet", 16, [4, 6], 4]
    task = hybridcast.make_task(hybridcast.make_datamodule(config, "a.nc"))
    for name, weight in task.network.state_dict().items():
        assert torch.equal(weight, weights("parent/model.ckpt")[f"network.{name}"])
    kernels = {id(weight) for weight in task.network.parameters() if weight.ndim == 4}
    assert kernels <= set(map(id, task.parameter_groups()[0]["params"]))


@pytest.mark.parametrize("words", ["model.levels=[]", "model.level_depth=0 model.shifts=false model.climatology=false"])
def test_a_preset_that_builds_on_vit_fine_tunes_the_checkpoints_own_network(words, here):
    (here / "model").mkdir()
    (here / "model" / "mine.yaml").write_text("# @package _global_\ndefaults: [vit, _self_]\n")
    path, line = saved(synthetic.maps(), "a.nc"), "--config-dir . model=mine data=grid"
    train("parent", path, f"{line} {words}", steps=1)
    assert "afresh" not in train("child", path, f"{line} init_from=parent", steps=0).err
    for name, weight in weights("parent/model.ckpt").items():
        assert torch.equal(weight, weights("child/model.ckpt")[name])


class OwnLevels(torch.nn.Module):
    def __init__(self, layout: MapLayout, levels: int = 2, shifts: bool = True, climatology: bool = False):
        super().__init__()
        self.given = levels, shifts, climatology


def test_a_users_network_keeps_arguments_that_have_the_names_of_our_keys():
    model = ModelSettings(kind=f"{__name__}.OwnLevels", levels=0, shifts=False, climatology=True, level_depth=None)
    with Trust(stored=True).granted():
        assert NetworkFactory(model).build(MapLayout(1, 1, (2, 2))).given == (0, False, True)
    assert not model.has_normals
