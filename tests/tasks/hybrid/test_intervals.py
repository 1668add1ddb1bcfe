"""The intervals of global parameters, and the warnings of those that can't be told apart."""

import re
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import signal

import hybridcast
from hybridcast.tasks import checkpoint
from hybridcast.tasks.base import Task
from hybridcast.tasks.intervals.effects import Effects
from hybridcast.tasks.intervals.jackknife import fit_with_blocks
from tests.running import succeed

QUICK = "trainer=cpu report=false rivals=[] model.network.width=8 optimizer.lr=0.03 physics.lr=0.1"
SERIES = f"train model=hybrid physics=q10 data=series model.network.kind=mlp data.history=4 data.warmup=0 {QUICK}"
PROCESS = """
from hybridcast.physics import Forcing, Output, Parameter, Process


class Product(Process):
    forcings = {"x": Forcing("1"), "z": Forcing("1")}
    parameters = dict.fromkeys(["a", "b", "slope", "idle"], Parameter(1.0, 0.0, 4.0))
    outputs = {"y": Output("1")}

    def step(self, x, z, a, b, slope, idle):
        return {"y": a * b * x + slope * z + 0 * idle}
"""


def red_noise(random, count, memory):
    return signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], random.normal(size=count))


def meadow(seed=0):
    """Respiration with a Q10 of 2.5. Moisture goes with temperature, so the network can mimic 90% of Q10's effect."""
    random = np.random.default_rng(seed)
    moisture = random.normal(size=1500)
    temperature = 15 + 6 * moisture + 2 * random.normal(size=1500)
    respiration = 4 * np.exp(-0.55 * moisture) * 2.5 ** ((temperature - 15) / 10) + random.normal(0, 0.4, 1500)
    columns = {"respiration": respiration, "temperature": temperature, "moisture": moisture}
    return pd.DataFrame(columns, pd.date_range("2001", periods=1500, name="time"))


@pytest.fixture(scope="module")
def run(tmp_path_factory, isolated_environment):
    folder = tmp_path_factory.mktemp("intervals")
    meadow().to_csv(folder / "data.csv")
    line = f"{SERIES} data.path={folder / 'data.csv'} physics.predictors=[moisture] trainer.max_steps=100"
    return folder / "run", succeed(f"{line} hydra.run.dir={folder / 'run'}")


def test_the_margin_is_that_of_a_regression_and_holds_nine_times_in_ten_with_errors_that_persist():
    random, held = np.random.default_rng(0), {"blocks": 0, "none": 0}
    for _ in range(300):
        x, errors = red_noise(random, 3000, 0.9)[:, None], red_noise(random, 3000, 0.9)
        effects = Effects(errors, x, np.linalg.norm(x, axis=0), changes=0)
        for name, blockings in (("blocks", [np.arange(3000) // 100]), ("none", [])):
            fit = fit_with_blocks(effects, blockings)
            held[name] += abs(fit.shift[0]) < fit.margin[0]
    assert fit.margin[0] == pytest.approx(1.645 * np.std(errors + x @ fit.shift) / np.linalg.norm(x), rel=0.03)
    assert 0.85 < held["blocks"] / 300 < 0.95
    assert held["none"] / 300 < 0.55


def test_the_interval_allows_for_what_the_network_can_mimic(run):
    folder, outcome = run
    q10 = pd.read_csv(folder / "parameters.csv", index_col="name").loc["q10"]
    assert q10["interval_lower"] < 2.5 < q10["interval_upper"] < q10["interval_lower"] + 0.4
    # Only the 2 K of temperature that moisture doesn't explain tell of Q10. All 6.3 K would give a third of this.
    assert q10["standard_error"] == pytest.approx(2.5 * 0.4 / (4 * 0.2 * np.sqrt(1050)), rel=0.35)
    assert re.search(r"90% interval.*q10 +2\.\d+ +2\.\d+ to 2\.\d+", outcome.out, re.S)
    assert "told apart" not in outcome.err


def test_the_checkpoint_keeps_the_interval_for_as_long_as_the_value_stays(run):
    written = pd.read_csv(run[0] / "parameters.csv", index_col="name", dtype={"unit": str})
    pd.testing.assert_frame_equal(hybridcast.load(run[0]).parameters, written, check_dtype=False)
    network = checkpoint.load(run[0] / "model.ckpt", Task).network
    with torch.no_grad():
        network.globals[0].add_(0.01)
    assert network.global_table()["interval_lower"].isna().all()


def test_the_test_split_has_no_say_and_a_short_run_gets_intervals_on_request(here):
    data, line = meadow(), f"{SERIES} physics.predictors=[moisture] trainer.max_steps=2"
    data.to_csv("plain.csv")
    assert "physics.intervals=true" in succeed(f"{line} data.path=plain.csv hydra.run.dir=plain").err
    succeed("train resume=plain +physics.intervals=true")
    plain = pd.read_csv("plain/parameters.csv")
    assert plain["interval_lower"][0] < 2.5 < plain["interval_upper"][0], "it reaches to where training would go"
    data.iloc[-200:, 0] += 1000
    data.to_csv("changed.csv")
    succeed(f"{line} data.path=changed.csv physics.intervals=true hydra.run.dir=changed")
    pd.testing.assert_frame_equal(pd.read_csv("changed/parameters.csv"), plain)


def test_a_parameter_whose_effect_the_network_can_take_over_is_warned_of(here):
    meadow().to_csv("data.csv")
    line = f"{SERIES} data.path=data.csv physics.predictors=[moisture,temperature] physics.intervals=true"
    assert "q10 can't be told apart from rb" in succeed(f"{line} trainer.max_steps=5 hydra.run.dir=run").err


def test_on_a_table_two_factors_of_a_product_cannot_be_told_apart_and_the_blocks_are_groups(here, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (here / "product.py").write_text(PROCESS)
    random = np.random.default_rng(0)
    x, z, error = random.normal(size=(3, 60)).repeat(10, axis=1)  # Each plot was sampled ten times, with one error.
    table = pd.DataFrame({"x": x, "z": z, "y": 2 * x + 1.5 * z + 0.3 * error, "plot": np.arange(600) // 10})
    table.to_csv("data.csv", index=False)
    line = "train model=hybrid physics.kind=product.Product data=table data.path=data.csv data.split.group=plot"
    outcome = succeed(f"{line} {QUICK} trainer.max_steps=80 report=true hydra.run.dir=run")
    found = pd.read_csv("run/parameters.csv", index_col="name").fillna("")
    assert found["confounded_with"].to_dict() == {"a": "b", "b": "a", "slope": "", "idle": ""}
    assert found.loc[["a", "b", "idle"], ["interval_lower", "interval_upper"]].to_numpy().tolist() == [[0, 4]] * 3
    assert found.loc["slope", "standard_error"] == pytest.approx(0.3 / np.sqrt(45), rel=0.5)
    assert outcome.err.count("hardly be told apart") == 1
    assert "doesn't narrow idle down" in outcome.err
    page = (here / "run" / "report.html").read_text(encoding="utf-8")
    assert "90% interval</th>" in page
    assert "a can hardly be told apart from b" in page
