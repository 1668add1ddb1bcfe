"""The baseline `process_by_site`. All data is made up."""

import numpy as np
import pytest
import torch
import xarray as xr
from scipy.optimize import differential_evolution

import hybridcast
from hybridcast.data.windows import Simulation
from hybridcast.physics.hbv import HBV
from hybridcast.tasks import checkpoint
from hybridcast.tasks.base import Task
from hybridcast.tasks.hybrid.calibration import SiteCalibration, whole_records
from hybridcast.tasks.rivals.fitting import fit_rival
from hybridcast.training.preparation import make_datamodule, make_task
from tests.running import read_scores, refusal, saved, succeed
from tests.tasks.hybrid.basins import COMMON, basins, hybrid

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


def test_a_forecasts_calibration_owes_nothing_to_later_observations(here):
    fits = []
    for name, factor in (("data.nc", 1), ("later.nc", 3)):
        data = basins()
        data = data.assign(
            discharge=data.discharge.where(data.time < np.datetime64("2015-06-01"), factor * data.discharge)
        )
        line = f"{COMMON} physics=hbv data.horizon=3 trainer.max_steps=2 data.split.train=[2014,2015-05]"
        datamodule = make_datamodule(hybridcast.compose(*line.split()), saved(data, name))
        fits.append(fit_rival(SiteCalibration, make_task(datamodule), datamodule).arrays)
    assert fits[0]["error_decay"].all()
    np.testing.assert_equal(*fits)


def test_hbv_is_calibrated_nearly_as_well_as_by_a_global_optimiser():
    task, datamodule = hybrid("physics=hbv data.sites=[rowan] trainer.max_steps=50")
    rival = fit_rival(SiteCalibration, task, datamodule)
    data = basins().sel(site="rowan").isel(time=slice(datamodule.training_steps()))
    series = {"precipitation": data.prcp, "temperature": data.tmean, "time_of_year": (data.time.dt.dayofyear - 1) / 365}
    forcings = {
        name: torch.tensor(each.values).float() for name, each in (series | {"latitude": data.latitude}).items()
    }
    observed, names, process = torch.tensor(data.discharge.values[20:]), list(rival.learned), HBV()

    def misfit(candidates):
        """Return 1 − NSE for (parameter, candidate) values."""
        given = forcings | dict(zip(names, torch.tensor(candidates).float()[..., None], strict=True))
        with torch.no_grad():
            run = process({name: each.expand(candidates.shape[1], data.sizes["time"]) for name, each in given.items()})
        errors, anomalies = run["discharge"][:, 20:] - observed, observed - observed.nanmean()
        return (errors.square().nansum(1) / anomalies.square().nansum()).numpy()

    bounds = np.array([(rival.learned[name].lower, rival.learned[name].upper) for name in names])
    best = differential_evolution(
        misfit, bounds, maxiter=80, popsize=5, seed=0, polish=False, updating="deferred", vectorized=True
    )
    found = misfit(bounds[:, :1] + np.diff(bounds) * rival.logits[:1].sigmoid().numpy().T)
    defaults = misfit(np.array([[rival.learned[name].default] for name in names]))
    assert found < best.fun + 0.01 < defaults - 0.1


def test_windows_of_one_step_are_not_joined_across_sites():
    index = hybrid("physics=hbv")[1].store.index
    records = whole_records(index, Simulation(0, 1).sliding_windows(index, index.present, index.present))
    assert (records.end - records.first).tolist() == [basins().sizes["time"]] * 2
