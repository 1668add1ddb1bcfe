"""hybridcast.compose, and settings given as a dict."""

import datetime
from pathlib import Path

import hydra
import numpy as np
import pytest

import hybridcast

SITES = ("model=lstm", "data=series", "data.targets=[flow]")


def test_a_dict_gives_what_the_words_give(here):
    words = hybridcast.compose(
        *SITES,
        "model.width=24",
        "optimizer.lr=1e-05",
        "loss.weights.flow=2",
        "report=false",
        "+trainer.profiler=simple",
    )
    nested = {"model": {"width": np.int64(24)}, "optimizer.lr": 1e-5, "loss": {"weights": {"flow": 2}}}
    presets = {"model": "lstm", "data": "series", "data.targets": ("flow",)}
    assert hybridcast.compose(presets, nested, {"report": False, "trainer": {"+profiler": "simple"}}) == words
    assert (words["model"]["kind"], words["model"]["width"], words["optimizer"]["lr"]) == ("lstm", 24, 1e-5)
    assert not list(here.iterdir())


def test_text_stays_text():
    data = {
        "sites": ["01013500", "null", "a, b", "it's"],
        "path": Path("my data", "x (1).csv"),
        "split": {"train": [datetime.date(2001, 1, 1), np.datetime64("2002-03-04")], "val": None},
    }
    composed = hybridcast.compose(*SITES, {"data": data})["data"]
    assert (composed["sites"], composed["path"]) == (data["sites"], str(data["path"]))
    assert (composed["split"]["train"], composed["split"]["val"]) == (["2001-01-01", "2002-03-04"], None)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"model": {"widht": 3}}, "Did you mean width"),
        ({"model": "lsmt"}, "Did you mean lstm"),
        ({"optimizer.lr": -1}, "optimizer.lr=-1"),
        ({"loss.kind": abs}, "loss.kind is given a builtin_function"),
        (["model=lstm", 3], "neither a word"),
    ],
)
def test_a_mistake_is_named(setting, message):
    with pytest.raises(hybridcast.UserError, match=message):
        hybridcast.compose(*SITES, setting)


def test_it_works_within_the_users_own_hydra(here):
    (here / "mine.yaml").write_text("answer: 42")
    with hydra.initialize_config_dir(str(here), version_base="1.3"):
        assert hybridcast.compose(*SITES)["data"]["source"] == "series"
        assert hydra.compose("mine").answer == 42
