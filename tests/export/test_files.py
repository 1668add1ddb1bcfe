"""The command, and the files that it writes. Tracing is slow, so each format is written once."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import hybridcast
from hybridcast.export import exporting
from scripts.bench import run_exported
from scripts.bench.export import RUNNER, environment
from tests import running, synthetic
from tests.export.test_graphs import FIXTURES, assert_as_predicted, raw_arrays
from tests.manual import ROOT, commands_of
from tests.running import refusal, succeed

PAGE = ROOT / "docs" / "export.md"
IMAGES = FIXTURES / "format-1" / "images"


def example(position):
    """Run one of the page's blocks of Python, and return its variables."""
    exec(re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.S)[position], names := {})
    return names


def test_the_pages_rollout_of_a_windowed_model_in_onnx(here):
    data = synthetic.maps(40)
    running.train("runs/maps", running.saved(data, "new.nc"), f"{running.MAPS} model.window=3 optimizer.lr=0.03")
    shown = succeed(commands_of(PAGE)[0]).out
    assert "msl (Pa), t2m (K)" in shown
    assert "maps.onnx.json" in shown
    model, page = hybridcast.load("runs/maps"), example(0)
    assert any(type(each).__name__ == "AttentionWindows" for each in model._task.modules())
    assert_as_predicted(page["description"], page["forecast"], model.predict(data, horizon=12))

    np.savez("raw.npz", **raw_arrays(data, 20, 21))
    python = environment(here / "bare", "onnxruntime", "numpy")
    subprocess.run([python, "-I", RUNNER, "maps.onnx", "raw.npz", "6", "out.npy"], check=True)
    predicted = model.predict(data, starts=("2001-01-06T00", "2001-01-06T06"), horizon=6)
    assert_as_predicted(page["description"], np.load("out.npy"), predicted)
    assert run_exported.load("maps.onnx")[0] == page["description"]


def test_the_pages_river_as_a_torch_program(here):
    shutil.copytree(FIXTURES / "format-2" / "quantiles", "runs/river")
    data = synthetic.sites(20, ids=["007", "birch"])
    data["flow"][:, -2:] = np.nan
    data.rename(time="date").to_dataframe().to_csv("river.csv")
    succeed(commands_of(PAGE)[1])
    page = example(1)
    predicted = hybridcast.load("runs/river").predict("river.csv", starts="2001-01-18").sel(site="birch")
    assert_as_predicted(page["description"], page["forecast"].numpy(), predicted)
    assert run_exported.load("river.pt2")[0] == page["description"]
    assert str(ROOT).encode() not in Path("river.pt2").read_bytes()


def test_python_replaces_an_earlier_export_and_leaves_the_model_as_it_was(here):
    model = hybridcast.load(IMAGES)
    model.export("models/a.pt2")
    description = model.export("models/a.pt2")
    assert description == json.loads(Path("models/a.pt2.json").read_text())
    assert all(weight.requires_grad for weight in model._task.parameters())
    images = torch.rand(5, *description["inputs"][0]["shape"][1:]) * 255
    (chances,) = torch.export.load("models/a.pt2").module()(images)
    torch.testing.assert_close(chances, model._task(model._task.standardised(images)).softmax(1))


def test_a_file_that_differs_from_the_model_is_not_written(here, monkeypatch):
    trace = exporting.trace

    def spoiled(graph, inputs):
        for weight in graph.parameters():
            weight.mul_(2)
        return trace(graph, inputs)

    monkeypatch.setattr(exporting, "trace", spoiled)
    assert "differs from the model" in refusal("export output=a.pt2", f"checkpoint={IMAGES}")
    assert not list(here.iterdir())


def test_a_network_that_branches_on_its_values_is_refused_in_a_sentence(here):
    model = hybridcast.load(IMAGES)
    model._task.network.register_forward_hook(lambda _, __, scores: scores if scores.sum() > 0 else -scores)
    with pytest.raises(hybridcast.UserError, match="must not branch on its values"):
        model.export("a.pt2")
    assert not list(here.iterdir())


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("trees", "model=trees"),
        ("auto", "model=auto"),
        ("table_auto", "model=mlp"),
        ("translation", "tokenizer"),
        ("gap_filling", "whole record"),
        ("hybrid_forecast", "stores"),
    ],
)
def test_what_has_no_graph_is_refused_with_the_reason_and_a_remedy(name, reason, here):
    message = refusal("export output=a.pt2", f"checkpoint={FIXTURES / 'format-2' / name}")
    assert reason in message
    assert "hybridcast predict" in message


def test_mistakes_are_refused_and_nothing_is_overwritten(here):
    Path("theirs.onnx").write_text("another model")
    Path("a.pt2.json").write_text("{}")
    before = running.contents(here)
    for words, text in {
        "output=a.nc": "must end in .pt2",
        "output=theirs.onnx": "won't overwrite",
        "output=a.pt2": "won't overwrite",
        "output=b.pt2 data.path=new.nc": "reads no data",
    }.items():
        assert text in refusal(f"export {words}", f"checkpoint={IMAGES}")
    with pytest.raises(hybridcast.UserError, match="one model"):
        hybridcast.load([FIXTURES / f"format-{number}" / "vit" for number in (1, 2)]).export("b.pt2")
    assert running.contents(here) == before


def test_the_usage_and_the_help_lead_to_it():
    assert "hybridcast export checkpoint=" in succeed("--help").out
    assert ".onnx" in succeed("export --help").out
