import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr

import hybridcast
from hybridcast.core.settings import AUTO, HYBRID, RIVAL_NAMES
from hybridcast.tasks import checkpoint
from hybridcast.tasks.base import Task
from hybridcast.tasks.networks import NETWORKS
from tests import synthetic
from tests.release.outputs import TOLERANCE
from tests.running import SIMULATION, refusal, saved, succeed, weights

FIXTURES = Path(__file__).parent / "fixtures"
OWN_NETWORK = """
from pathlib import Path
from torch import nn

Path("imported").touch()


class Linear(nn.Module):
    def __init__(self, layout):
        super().__init__()
        self.head = nn.Linear(layout.future_features, layout.outputs)

    def forward(self, past, future, statics):
        return self.head(future.permute(2, 1, 0)).permute(2, 1, 0)
"""


def with_arrays(value):
    if isinstance(value, dict):
        return {key: with_arrays(item) for key, item in value.items()}
    return value.numpy() if isinstance(value, torch.Tensor) else value


def edited(run, change):
    """A copy of the run's checkpoint in the working folder, after `change` has had its header."""
    contents = torch.load(run / "model.ckpt", weights_only=True)
    change(contents["hybridcast"])
    torch.save(contents, "edited.ckpt")
    return "edited.ckpt"


@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("format-*/*")), ids=lambda path: "/".join(path.parts[-2:]))
def test_a_stored_checkpoint_still_gives_its_forecast(folder):
    """They come from scripts/make_checkpoint_fixtures.py."""
    (data,) = folder.glob("data*")
    forecast = hybridcast.load(folder).predict(data, **({"starts": "2001-01-10"} if data.suffix == ".nc" else {}))
    xr.testing.assert_allclose(forecast, xr.load_dataset(folder / "forecast.nc"), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("release-*/runs/*/finished")), ids=lambda path: path.parts[-2])
def test_a_stored_checkpoint_is_saved_again_with_the_same_keys_and_values(folder, here):
    checkpoint.save(checkpoint.load(folder / "model.ckpt", Task), here / "again.ckpt")
    stored, again = (checkpoint.read(path) for path in (folder / "model.ckpt", here / "again.ckpt"))
    np.testing.assert_equal(*(with_arrays(each["hybridcast"]["description"]) for each in (again, stored)))
    assert again["state_dict"].keys() == stored["state_dict"].keys()


def test_each_kind_of_model_has_a_stored_checkpoint_of_the_present_format():
    stored = {
        torch.load(path, weights_only=True)["hybridcast"]["settings"]["model"]["kind"]
        for path in FIXTURES.glob(f"format-{checkpoint.FORMAT}/*/model.ckpt")
    }
    assert stored >= {*NETWORKS, *RIVAL_NAMES, AUTO, HYBRID}


@pytest.mark.parametrize("run", sorted(FIXTURES.glob("format-*/*/run")), ids=lambda path: "/".join(path.parts[-3:-1]))
def test_a_stored_run_that_was_stopped_resumes_to_its_stored_weights(run, here):
    shutil.copytree(run, "run")
    assert "Resuming at step" in succeed("train resume=run data.path=run/sites.nc").err
    expected = weights(run.with_name("model.ckpt"))
    torch.testing.assert_close(weights("run/model.ckpt"), expected, rtol=TOLERANCE, atol=TOLERANCE)


@pytest.mark.parametrize("name", ["model.ckpt", "last.ckpt"])
def test_it_is_plain_data_with_a_format_and_none_of_our_module_paths(map_run, name):
    header = torch.load(map_run / name, weights_only=True)["hybridcast"]
    assert header["format"] == checkpoint.FORMAT
    assert header["settings"]["model"]["kind"] == "vit"
    assert header["description"]["attributes"]["msl"]["units"] == "Pa"
    assert b"hybridcast." not in (map_run / name).read_bytes()
    assert hybridcast.load(map_run / name).predict(synthetic.maps(2)).t2m.notnull().all()


def test_a_newer_format_is_refused(map_run, here):
    path = edited(map_run, lambda header: header.update(format=checkpoint.FORMAT + 1, version="99.0", settings=None))
    message = refusal(f"evaluate checkpoint={path}")
    assert "hybridcast 99.0" in message
    assert "Upgrade" in message


def test_a_setting_from_a_newer_version_is_blamed_on_the_version(map_run, here):
    path = edited(map_run, lambda header: (header.update(version="99.0"), header["settings"]["model"].update(gills=2)))
    assert "hybridcast 99.0" in refusal(f"evaluate checkpoint={path}")


def test_an_older_format_goes_through_each_migration(map_run, monkeypatch):
    present = checkpoint.FORMAT
    monkeypatch.setattr(checkpoint, "FORMAT", present + 2)
    monkeypatch.setitem(checkpoint.MIGRATIONS, present, lambda contents: contents | {"steps": ["first"]})
    monkeypatch.setitem(checkpoint.MIGRATIONS, present + 1, lambda old: old | {"steps": [*old["steps"], "second"]})
    assert checkpoint.read(map_run / "model.ckpt")["steps"] == ["first", "second"]


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    "write",
    [
        lambda path, whole: path.write_bytes(b""),
        lambda path, whole: path.write_bytes(whole[: len(whole) // 2]),
        lambda path, whole: path.write_text("time,flow\n"),
        lambda path, whole: torch.save({"state_dict": {}}, path),
        lambda path, whole: torch.save(torch.zeros(2), path),
        lambda path, whole: torch.save({"hybridcast": MakesAFolder()}, path),
    ],
    ids=["empty", "cut short", "text", "another program's", "a tensor", "pickled code"],
)
def test_what_is_no_checkpoint_is_refused_and_never_run(map_run, here, write):
    write(here / "bad.ckpt", (map_run / "model.ckpt").read_bytes())
    assert "bad.ckpt is not a whole" in refusal("evaluate checkpoint=bad.ckpt trust_checkpoint=true")
    assert not (here / "ran").exists()


def test_a_checkpoint_with_damaged_weights_is_refused(simulation_run, here):
    whole = (simulation_run / "model.ckpt").read_bytes()
    largest = max(weights(simulation_run / "model.ckpt").values(), key=torch.numel)
    start = whole.index(largest.numpy().tobytes())
    (here / "bad.ckpt").write_bytes(whole[:start] + bytes(512) + whole[start + 512 :])
    assert "bad.ckpt is damaged" in refusal("predict checkpoint=bad.ckpt output=out.nc")


def test_with_trust_the_users_own_network_forecasts(here, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (here / "own_network.py").write_text(OWN_NETWORK)
    (here / "conf" / "model").mkdir(parents=True)
    (here / "conf" / "model" / "linear.yaml").write_text("kind: own_network.Linear\n")
    line = f"train --config-dir conf model=linear {SIMULATION} report=false trainer.max_steps=2 hydra.run.dir=run"
    outcome = succeed(line, f"data.path={saved(synthetic.sites(60), 'data.nc')}")
    assert "trust_checkpoint=true" in outcome.out
    del sys.modules["own_network"]
    succeed("predict checkpoint=run output=out.nc trust_checkpoint=true")
    assert xr.load_dataset("out.nc").flow.notnull().all()
    del sys.modules["own_network"]
    (here / "own_network.py").write_text(OWN_NETWORK.replace("head", "another_head"))
    assert "can't be loaded" in refusal("predict checkpoint=run output=out.nc trust_checkpoint=true")
    del sys.modules["own_network"]
