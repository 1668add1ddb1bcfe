"""A network of the user's own is built for the real data alone, and may bring its own weights."""

import sys
from pathlib import Path

import pytest

from tests import synthetic
from tests.running import saved, succeed, weights

NETWORK = """
from torch import nn

BUILT = []


class Pretrained(nn.Module):
    def __init__(self, layout):
        super().__init__()
        self.body = nn.Conv2d(layout.inputs, 4, 1)
        self.head = nn.Conv2d(4, layout.outputs, 1)
        nn.init.constant_(self.body.weight, 0.25)
        BUILT.append((layout.inputs, layout.outputs, self.body.weight.device.type))

    def forward(self, maps):
        return self.head(self.body(maps))
"""
TRAIN = (
    "train --config-dir . model=pretrained data=grid data.path=data.nc data.history=2 data.horizon=1 trainer=cpu "
    "trainer.max_steps=2 report=false hydra.run.dir=run"
)


@pytest.fixture(autouse=True)
def own_network(here, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("pretrained.py").write_text(NETWORK)
    Path("model").mkdir()
    Path("model/pretrained.yaml").write_text("kind: pretrained.Pretrained\n")
    saved(synthetic.maps(40), "data.nc")
    yield
    sys.modules.pop("pretrained", None)


def test_it_is_built_with_the_true_layout_to_train_and_to_score():
    succeed(TRAIN)
    trained = weights("run/model.ckpt")
    inputs, outputs = trained["network.body.weight"].shape[1], len(trained["network.head.weight"])
    assert [(inputs, outputs, "cpu")] * 2 == sys.modules["pretrained"].BUILT


def test_it_may_be_frozen_without_a_checkpoint():
    succeed(f"{TRAIN} freeze=[body]")
    assert (weights("run/model.ckpt")["network.body.weight"] == 0.25).all()
