"""A model keeps the meaning that its values had in training, and its outputs state it. The data is made up."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
import xarray as xr
import yaml

import hybridcast
from hybridcast.tasks import checkpoint
from tests.conventions import cf_complaints
from tests.periods import as_maps, station, table
from tests.running import read_scores, refusal, saved, succeed, train

HOURS = pd.date_range("2021", periods=2400, freq="h")
RAIN = np.random.default_rng(0).gamma(0.5, 1, 2400).round(2)
COLUMNS = {"flow": pd.Series(RAIN).ewm(halflife=20).mean().to_numpy(), "rain (mm)": RAIN}
KEYS = "model=lstm model.summaries=false data=series data.targets=[flow] data.forcings=[rain] optimizer.lr=0.05"


def as_format_1(run):
    """Take from a run what format 1 didn't have."""
    config = yaml.safe_load(Path(run, "config.yaml").read_text())
    checkpoints = {path: torch.load(path, weights_only=True) for path in Path(run).glob("*.ckpt")}
    for settings in (config, *(each["hybridcast"]["settings"] for each in checkpoints.values())):
        for key in ("legacy_reading", "stamp", "time_origin"):
            del settings["data"][key]
    Path(run, "config.yaml").write_text(yaml.safe_dump(config))
    for path, contents in checkpoints.items():
        contents["hybridcast"]["format"] = 1
        for attributes in contents["hybridcast"]["description"]["attributes"].values():
            del attributes["cell_methods"]
        torch.save(contents, path)


def test_a_checkpoint_of_format_1_goes_on_averaging_its_rain(here):
    path, line = table(HOURS, "site.csv", **COLUMNS), f"{KEYS} data.step=1D data.history=8 data.horizon=0"
    train("new", path, line)
    train("old", path, f"{line} data.legacy_reading=true")  # The cache holds the sums by now.
    as_format_1("old")
    for run, share in (("new", "sum"), ("old", "mean")):
        days = pd.DataFrame(COLUMNS, HOURS).resample("1D").agg({"flow": "mean", "rain (mm)": share})
        model = hybridcast.load(run)
        expected = model.predict(table(days.index, f"{share}/site.csv", **days))
        np.testing.assert_allclose(model.predict(path).flow, expected.flow, rtol=1e-4)
    succeed("evaluate checkpoint=old output=scores")
    np.testing.assert_allclose(read_scores("scores")["test", "model"], read_scores("old")["test", "model"], rtol=1e-4)
    assert "Resuming at step 5" in succeed("train resume=old trainer.max_steps=6").err  # Other data would be refused.
    train("tuned", path, f"{line} init_from=old", steps=1)
    assert yaml.safe_load(Path("tuned/config.yaml").read_text())["data"]["legacy_reading"] is True


def test_a_short_record_of_daily_rain_is_spread_as_in_training(here):
    days = pd.Series(RAIN, HOURS).resample("1D").sum()
    for folder, hours in (("long", HOURS), ("short", HOURS[-48:])):
        table(hours, f"{folder}/flow.csv", site="a", flow=COLUMNS["flow"][-len(hours) :])
        table(hours[::24], f"{folder}/rain.csv", site="a", **{"rain (mm)": days[hours[::24]].to_numpy()})
    train("run", "long", f"{KEYS} data.history=8 data.horizon=2")
    whole, short = (hybridcast.load("run").predict(path, starts=str(HOURS[-4])) for path in ("long", "short"))
    np.testing.assert_allclose(short.flow, whole.flow, rtol=1e-6)


def test_forecasts_state_their_cell_methods(here):
    data = station(HOURS[:600], rain=(RAIN[:600], {"units": "mm"}), air=(COLUMNS["flow"][:600], {"units": "K"}))
    runs = {
        "site": (data, "model=lstm data=series", "time: mean"),
        "maps": (as_maps(data), "model=vit data=grid model.patch=1 model.heads=2", "time: point"),
    }
    for name, (dataset, line, of_air) in runs.items():
        train(name, saved(dataset, f"{name}.nc"), f"{line} data.step=6h data.history=2 data.horizon=2", steps=1)
        assert "incomplete" not in succeed(f"predict checkpoint={name} output={name}/forecast.nc").err
        forecast = xr.load_dataset(f"{name}/forecast.nc")
        assert (forecast.rain.cell_methods, forecast.air.cell_methods) == ("time: sum", of_air)
        assert cf_complaints(f"{name}/forecast.nc") == []


def test_a_process_model_gets_the_rain_of_whole_steps(here):
    line = "model=hybrid physics=hbv data=series data.targets=[discharge] data.step=1D data.history=8 data.warmup=4"
    line += " report=false trainer=cpu trainer.max_steps=0 rivals=[] data.path=site.csv"
    others = {"discharge (mm/day)": COLUMNS["flow"], "tmean (degC)": 5 + RAIN, "pet (mm/day)": RAIN[::-1], "lat": 47}
    table(HOURS, "site.csv", **others, **{"prcp (mm)": RAIN})
    succeed(f"train {line} hydra.run.dir=run")
    assert checkpoint.read(here / "run/model.ckpt")["hybridcast"]["description"]["attributes"]["prcp"] == {
        "units": "mm",
        "cell_methods": "time: sum",
    }
    table(HOURS, "site.csv", **others, prcp=RAIN)
    assert "data.coarsen.prcp=mean" in refusal(f"train {line} physics.units.precipitation=mm/h")
