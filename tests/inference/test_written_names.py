"""Whatever a column is called, its forecast can be written."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hybridcast
from tests import synthetic
from tests.running import MAPS, saved, succeed, train

NAMES = ["a/b", "a_b", "lead_time", "valid_time", "init_time", "quantile", "features", "n" * 300, "n" * 301]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("names")
    flow = synthetic.sites(80, ids=["elm"])["flow"].isel(site=0, drop=True).to_series()
    pd.DataFrame({name: flow + 1000 * number for number, name in enumerate(NAMES)}).to_csv(folder / "elm.csv")
    keys = f"data=series data.targets=[{','.join(NAMES)}] data.time_column=time data.history=8 data.horizon=2"
    train(folder / "run", folder / "elm.csv", f"model=encoder {keys} loss.kind=quantile", steps=0)
    return folder / "run"


@pytest.mark.parametrize("output", ["out.nc", "out.zarr"])
def test_each_variable_is_written_with_its_true_name_as_its_long_name(run, output, here):
    succeed(f"predict checkpoint={run} output={output} features=[0]")
    forecast = xr.load_dataset(output).drop_vars("features")
    thousands = {each.attrs["long_name"]: round(float(each.mean()) / 1000) for each in forecast.values()}
    assert thousands == {name: number for number, name in enumerate(NAMES)}
    assert forecast["a_b"].attrs["long_name"] == "a_b"
    assert forecast["lead_time"].dtype.kind == "m"


def test_a_table_has_a_column_for_each(run, here):
    succeed(f"predict checkpoint={run} output=out.csv")
    table = pd.read_csv("out.csv").iloc[:, 5:]
    assert list(table)[:4] == ["a/b", "a_b", "lead_time_", "valid_time_"]
    np.testing.assert_array_equal((table.mean() / 1000).round(), range(len(NAMES)))


def test_a_map_may_be_called_after_the_members(here):
    maps = synthetic.maps(60).rename(t2m="member")
    train("run", saved(maps, "maps.nc"), f"{MAPS} model.members=2", steps=0)
    forecast = hybridcast.load("run").predict("maps.nc")
    assert forecast["member_"].attrs["units"] == "K"
    assert list(forecast["member"]) == [0, 1]
