"""hybridcast.train, hybridcast.load and the Forecaster."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hybridcast
from tests import running, synthetic
from tests.conventions import cf_complaints

ROOT = Path(__file__).parents[1]
UNTRAINED = [*running.TINY.split(), "trainer.max_steps=0"]
NOTEBOOK = """
import sys, hybridcast
from tests import synthetic

forecast = hybridcast.load(sys.argv[1]).predict(synthetic.maps(2))
print(type(forecast).__name__, [name for name in sys.modules if name.startswith("hydra")])
"""


def test_the_examples_of_the_docs_run(here):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text("utf-8"), re.DOTALL)
    names = {}
    exec("\n".join(examples), names)
    assert names["december"].attrs["split"] == "all"
    assert not cf_complaints("forecast.nc")


def test_forecasting_imports_no_hydra(map_run):
    done = subprocess.run([sys.executable, "-c", NOTEBOOK, map_run], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == "Dataset []\n", done.stderr


@pytest.mark.parametrize(("run", "make"), [("map_run", synthetic.maps), ("simulation_run", synthetic.sites)])
def test_a_dataset_gives_what_its_file_gives_the_command_and_stays_as_it_was(run, make, request, here):
    run, data = request.getfixturevalue(run), make()
    model = hybridcast.load(run)
    running.succeed("predict output=out.nc", f"checkpoint={run}")
    xr.testing.assert_equal(model.predict(data), running.read_forecast("out.nc"))
    model.evaluate(data)
    xr.testing.assert_identical(data, make())
    scores, listed = model.evaluate(), running.read_scores(run)["test"]
    name = "t2m" if "t2m" in data else "flow"
    rmse = scores["rmse"].sel(forecast="climatology", variable=name, lead=0)
    assert float(rmse.sel(site="") if "site" in data.dims else rmse) == pytest.approx(
        listed["climatology", name, "", 0, "rmse"]
    )
    assert sum(int(each.count()) for each in scores.values()) == len(listed)


def test_a_start_may_be_any_kind_of_date(map_run):
    model, data = hybridcast.load(map_run), synthetic.maps(8)
    start = pd.Timestamp("2001-01-02T06")
    for date in (start, start.to_pydatetime(), np.datetime64(start, "ns"), data.time[5], (start, "2001-01-02T06")):
        assert list(model.predict(data, starts=date).init_time.values) == [start]
    assert model.predict(data, starts=2001).sizes["init_time"] == 7


@pytest.mark.parametrize("data", [synthetic.maps(3).t2m, synthetic.maps(3).to_dataframe(), []], ids=type)
def test_what_is_no_dataset_is_refused(map_run, data):
    with pytest.raises(hybridcast.UserError, match="Give an xarray Dataset"):
        hybridcast.load(map_run).predict(data)


def test_maps_train_from_a_dataset_or_a_path_and_no_run_is_overwritten(here):
    data, settings = synthetic.maps(60), [*UNTRAINED, "model.heads=2"]
    first = hybridcast.train(data, *settings, folder="a, b")
    second = hybridcast.train(running.saved(data, here / "x (1).nc"), *settings, "data=grid", folder=here / "other")
    xr.testing.assert_identical(first.evaluate(), second.evaluate())
    for folder in ("a, b", "other"):
        before = running.contents(folder)
        assert hybridcast.train(data * 2, *settings, folder=folder).folder == here / f"{folder}_2"
        assert running.contents(folder) == before


def test_a_refused_run_can_be_mended_and_a_lone_site_keeps_its_id(here):
    data = synthetic.sites(60).isel(site=0, drop=True)
    settings = [*UNTRAINED, "model=lstm", "data.history=4"]
    with pytest.raises(hybridcast.UserError, match="Did you mean flow"):
        hybridcast.train(data, *settings, "data.targets=[flwo]", folder="run")
    model = hybridcast.train(data, *settings, "data.targets=[flow]", folder="run")
    assert list(model.evaluate().site.values) == list(model.evaluate(data).site.values) == ["", "median", "site"]
