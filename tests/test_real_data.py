"""Short trainings on real files, where they are present."""

import numpy as np
import pytest
import xarray as xr

from tests.conventions import cf_complaints
from tests.running import read_scores, refusal, succeed, train

VIT = "model=vit data=era5 model.heads=2"
SMALLEST = "model.levels=[] model.patch=8"


def forecast(line=""):
    succeed(f"predict checkpoint=run output=out.nc {line}")
    assert not cf_complaints("out.nc")
    return xr.load_dataset("out.nc")


def test_era5_persistence_is_as_measured_independently(real_data, here):
    split = "data.split.train=[1980,2021] data.split.val=2022-12 data.split.test=[2023,2024]"
    outcome = train("run", real_data / "era5", f"{VIT} {split} data.horizon=12 {SMALLEST}", steps=2)
    assert "1 gap in time, between 1989-12-31T18:00 and 2020-01-01T00:00" in outcome.err
    scores = read_scores("run")["test", "persistence"]
    for name, expected, rounding in [("msl", [238, 674, 1123], 1), ("t2m", [3.28, 2.33, 3.35], 0.01)]:
        assert [scores[name, "", lead, "rmse"] for lead in (1, 4, 12)] == pytest.approx(expected, abs=rounding)
    assert forecast().valid_time[0, 0] == np.datetime64("2025-01-01T00")


def test_two_global_stores_with_poles_and_tiny_values(real_data, here):
    train("run", real_data / "era5_global", f"{VIT} data.horizon=4 rollout.steps=1", steps=20)
    rmse = read_scores("run")["test", :, :, "", 4, "rmse"]
    assert (rmse["model"] < rmse["persistence"]).all()
    assert forecast().vo.squeeze().shape == (4, 73, 144)


@pytest.mark.parametrize(
    ("folder", "line", "target", "sites"),
    [
        ("camels_us", "experiment=camels_lstm model.copies=1 data.batch_size=16", "discharge", 19),
        ("caravan", "model=lstm data=caravan data.split.test=[2010,2013]", "streamflow", 2),
        ("fluxnet", "model=lstm data=fluxnet", "NEE_VUT_REF", 6),
    ],
)
def test_sites_train_and_simulate(real_data, here, folder, line, target, sites):
    train("run", real_data / folder, f"{line} data.history=120 data.warmup=60 optimizer.lr=0.02", steps=40)
    nse = read_scores("run")["test", "model", target, :, 0, "nse"]
    assert len(nse.drop(["", "median"])) == sites
    assert nse["median"] > 0
    assert forecast("starts=2005")[target].shape[0] == 365


def test_a_camels_model_simulates_a_new_basin_from_a_plain_table(real_data, here):
    line = "experiment=camels_lstm data.sites=[01013500] data.forcings=[prcp] data.statics=[] data.history=4"
    train("run", real_data / "camels_us", f"{line} data.warmup=2", steps=0)
    (here / "brook.csv").write_text("date,prcp\n2030-01-01,0\n2030-01-02,9.5\n2030-01-03,1\n")
    assert "data.source=series" in refusal("predict checkpoint=run data.path=brook.csv output=out.nc")
    assert forecast("data.path=brook.csv data.source=series").discharge.notnull().sum() == 1


def test_etth1_follows_the_published_protocol(real_data, here):
    outcome = train("run", real_data / "ett", "experiment=etth1", steps=1)
    assert "2017-10-24T00:00 to 2018-02-20T23:00, 2,785 windows" in outcome.err
    nmse = read_scores("run")["test", "persistence", :, "", 0, "nmse"]
    assert len(nmse) == 7
    assert nmse.mean() == pytest.approx(1.294, abs=5e-4)
