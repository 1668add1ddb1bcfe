"""Maps from their global mean alone."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import hybridcast
from hybridcast.core.errors import UserError
from hybridcast.tasks.patterns import Patterns
from tests.running import read_scores, stirred, succeed, train
from tests.trajectories.climate import LABELS, write_runs

EXPERIMENT = "experiment=cmip6_emulation model.patch=2 model.levels=[4] rivals=[linear]"


@pytest.fixture(scope="module")
def emulator(tmp_path_factory, isolated_environment):
    def with_a_gap(maps, scenario, member):
        maps["tas"][3:6, 0, 0] = np.nan
        return maps

    folder = tmp_path_factory.mktemp("emulator")
    train(folder / "run", write_runs(folder / "esm", change=with_a_gap), EXPERIMENT, steps=2)
    return folder


def test_linear_is_each_cells_regression_on_the_smoothed_mean(emulator):
    data = hybridcast.read(emulator / "esm", "experiment=cmip6_emulation")
    trained = data.sel(trajectory=[LABELS[0], LABELS[1], LABELS[3]]).stack(case=["trajectory", "time"])
    tested = data.sel(trajectory=LABELS[2]).dropna("time", how="all")
    trained = trained.dropna("case", subset=["gmt"]).set_coords("gmt").astype(float)
    slope, level = (
        trained["tas"].assign_coords(gmt=trained["gmt"].astype(float) - 280).polyfit("gmt", 1)["polyfit_coefficients"]
    )
    errors = level + slope * (tested["gmt"] - 280) - tested["tas"]
    expected = np.sqrt((errors**2).weighted(data["area"]).mean()).item()
    assert read_scores(emulator / "run")["test", "linear", "tas", "", 0, "rmse"] == pytest.approx(expected, rel=1e-3)


def test_patterns_allow_for_gaps_that_the_scaling_of_a_fine_tuned_model_knows_nothing_of(emulator):
    datamodule = hybridcast.make_datamodule(hybridcast.compose(*EXPERIMENT.split()), emulator / "esm")
    info = hybridcast.make_task(datamodule).info
    inherited = replace(info, statistics=info.statistics | {"tas": replace(info.statistics["tas"], gappy=False)})
    own, fine_tuned = Patterns(info), Patterns(inherited)
    for patterns in (own, fine_tuned):
        patterns.fit(datamodule.batches("train"))
    torch.testing.assert_close(fine_tuned.coefficients, own.coefficients)


def test_a_correction_that_validation_does_not_support_is_dropped(emulator):
    config = hybridcast.compose(*EXPERIMENT.split(), "model.width=8")
    datamodule = hybridcast.make_datamodule(config, emulator / "esm")
    task = stirred(hybridcast.make_task(datamodule))
    batches = datamodule.batches("val")
    batch = batches[np.arange(len(batches))]
    patterns = task.targets.inverse(task.first_guess(batch))
    task.fit_inflation([batch.replace(truth=patterns)])
    torch.testing.assert_close(task.predict(batch).values, patterns)


def test_a_table_of_new_pathways_gives_maps(emulator, here):
    model = hybridcast.load(emulator / "run")
    means = hybridcast.read(emulator / "esm", "experiment=cmip6_emulation")["gmt"].sel(trajectory=LABELS[2])
    means = means.dropna("time").to_numpy()
    pathways = {"again": means - 273.15, "hotter": means - 270.15}
    tables = (
        pd.DataFrame({"year": range(2050, 2065), "scenario": name, "gmt [degC]": each})
        for name, each in pathways.items()
    )
    maps = model.predict(pd.concat(tables))["tas"]
    known = model.predict(emulator / "esm" / "c.nc")["tas"]
    np.testing.assert_allclose(maps.sel(trajectory="again"), known, atol=1e-3)
    warming = (maps.sel(trajectory="hotter") - maps.sel(trajectory="again")).weighted(np.cos(np.radians(maps["lat"])))
    assert warming.mean().item() == pytest.approx(3, abs=0.1)
    with pytest.raises(UserError, match="not its change"):
        model.predict(pd.DataFrame({"year": [2050, 2051], "gmt": [1.5, 1.6]}))


def test_inspect_lists_the_runs_and_plot_draws_one(emulator, here):
    assert "goes on from historical/r2i1p1f1" in succeed(f"inspect {emulator / 'esm'}").out
    succeed(f"plot checkpoint={emulator / 'run'} trajectory=ssp585/r2 at=[0,90] output=cell.svg")
    assert LABELS[4] in (here / "cell.svg").read_text()
