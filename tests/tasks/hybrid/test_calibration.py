"""The baseline `process_by_site`. All data is made up."""

import numpy as np
import pytest
import xarray as xr

from hybridcast.tasks import checkpoint
from hybridcast.tasks.base import Task
from hybridcast.tasks.hybrid.calibration import SiteCalibration
from hybridcast.tasks.rivals.fitting import fit_rival
from hybridcast.training.preparation import make_datamodule, make_task
from tests.running import read_scores, refusal, saved, succeed

NAME = SiteCalibration.name
TRAIN = (
    "train model=hybrid physics=q10 physics.parameters.rb.kind=global data=series data.path=data.nc data.history=20 "
    f"rivals=[{NAME}] trainer=cpu trainer.limit_val_batches=0 hydra.run.dir=run"
)
EVALUATE = "evaluate checkpoint=run report=false"


def towers():
    """Each site has its own base respiration and Q10, and one has gaps."""
    temperature = np.random.default_rng(0).uniform(0, 30, (4, 200))
    rb, q10 = np.array([[0.5, 2, 5, 9], [3.2, 1.4, 2.6, 1.8]])[..., None]
    respiration = rb * q10 ** ((temperature - 15) / 10)
    respiration[0, ::3] = temperature[0, ::7] = np.nan
    variables = {"respiration": (("site", "time"), respiration), "tair": (("site", "time"), temperature)}
    return xr.Dataset(variables, {"site": list("abcd"), "time": xr.date_range("2001", periods=200)})


def test_each_sites_parameters_are_found_and_stored_and_serve_only_known_sites(here):
    data = towers()
    saved(data, "data.nc")
    assert NAME in succeed(f"{TRAIN} trainer.max_steps=50").out
    assert NAME in (here / "run/report.html").read_text(encoding="utf-8")
    nse = read_scores("run")["test"].xs(("respiration", 0, "nse"), level=(1, 3, 4))
    assert all(nse[NAME, site] > 0.995 > nse["process", site] for site in "abcd")

    saved(data.assign_coords(site=list("abcx")).isel(site=[3, 1]), "some.nc")
    assert "wasn't calibrated for x" in succeed(f"{EVALUATE} data.path=some.nc output=some").err
    nse = read_scores("some")["all"].xs((NAME, "respiration", 0, "nse"), level=(0, 1, 3, 4))
    assert nse["b"] > 0.995 > nse["x"]

    saved(data.assign_coords(site=list("wxyz")), "none.nc")
    assert "calibrated for none of these sites" in succeed(f"{EVALUATE} data.path=none.nc output=none").err
    assert NAME not in read_scores("none")["all"].index.unique("forecast")


def test_it_is_left_out_where_other_sites_are_tested(here):
    saved(towers(), "data.nc")
    notices = succeed(f"{TRAIN} trainer.max_steps=1 report=false data.split.by=site").err
    assert "training has none of the sites that are tested" in notices
    assert not checkpoint.load(here / "run/model.ckpt", Task).rivals


def test_it_needs_a_hybrid(here):
    assert "needs the process model" in refusal(f"train model=lstm data=demo_sites rivals=[{NAME}]")


def calibrated(data, path):
    config = {
        "data": {"source": "series", "history": 20, "horizon": 0},
        "model": {"kind": "hybrid", "network": {"kind": "mlp"}},
        "physics": {"kind": "q10"},
        "trainer": {"max_steps": 5},
    }
    datamodule = make_datamodule(config, saved(data, path))
    task = make_task(datamodule)
    last = np.datetime64(max(each.last for each in task.info.segments_of("train")), "s")
    return fit_rival(SiteCalibration, task, datamodule).arrays["logits"], last


def test_a_sites_calibration_owes_nothing_to_validation_the_test_or_other_sites(here):
    data = towers()
    logits, last = calibrated(data, "data.nc")
    np.testing.assert_array_equal(calibrated(data.where(data.time <= last, 50), "later.nc")[0], logits)
    changed, _ = calibrated(
        data.assign(respiration=data.respiration.where(data.site != "d", data.tair / 9)), "other.nc"
    )
    assert changed[:3] == pytest.approx(logits[:3], abs=1e-3)
    assert changed[3] != pytest.approx(logits[3], abs=0.1)
