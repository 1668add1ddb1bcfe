"""Finding trajectories and forcings of time alone in files."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError
from hybridcast.core.trajectories import trajectories_of
from hybridcast.data.reading import read_dataset
from hybridcast.data.sources import Source
from tests import synthetic
from tests.trajectories.climate import LABELS, RUNS, YEARS, co2, co2_table, run, write_runs


def settings(path, **keys):
    paths = [str(each) for each in (path if isinstance(path, list) else [path])]
    return DataSettings(**{"source": "grid", "path": paths, "history": 1, "horizon": 1, "legacy_reading": False} | keys)


def read(path, **keys):
    return read_dataset(settings(path, **keys))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return write_runs(tmp_path_factory.mktemp("esm"))


def as_cube(folder):
    """One file of all runs, which is NaN where a scenario has no year or no member."""
    maps = [run(*each).expand_dims(scenario=[each[0]], member=[f"r{each[1]}i1p1f1"]) for each in RUNS]
    xr.merge(maps, join="outer", compat="no_conflicts").to_netcdf(folder / "all.nc")
    return folder


@pytest.mark.parametrize(
    "write",
    [
        write_runs,
        lambda folder: write_runs(folder, "tas_ESM_{scenario}_r{member}i1p1f1_gn.nc", stated=False),
        lambda folder: write_runs(folder, "{scenario}/r{member}i1p1f1/tas.nc", stated=False),
        as_cube,
    ],
    ids=["attributes", "names", "folders", "dimensions"],
)
def test_runs_are_told_apart_and_each_scenario_goes_on_from_its_member(tmp_path, write):
    found = read(write(tmp_path))
    assert found["trajectory"].values.tolist() == LABELS
    for label, (scenario, member) in zip(LABELS, RUNS, strict=True):
        maps = found["tas"].sel(trajectory=label).dropna("time")
        np.testing.assert_array_equal(maps["time"].dt.year, YEARS[scenario])
        np.testing.assert_array_equal(maps, run(scenario, member)["tas"])
    parents = [each.parent for each in trajectories_of(Source(settings(tmp_path)).read(None))]
    assert parents == ["", "", LABELS[0], LABELS[0], LABELS[1]]


def test_one_chosen_member_and_files_that_follow_each_other_stay_one_record(runs, tmp_path):
    joined = read(runs, select={"member": "r2", "scenario": ["historical", "ssp585"]})
    assert dict(joined["tas"].sizes) == {"time": 40, "y": 3, "x": 4}
    members = xr.concat([synthetic.maps(8, seed=seed) for seed in range(3)], pd.Index([5, 6, 7], name="number"))
    members.isel(time=slice(4)).to_netcdf(tmp_path / "run1.nc")
    members.isel(time=slice(3, None)).to_netcdf(tmp_path / "run2.nc")
    assert dict(read(tmp_path, select={"number": 6}).sizes) == {"time": 8, "y": 5, "x": 8}
    assert read(tmp_path, select={"number": [5, 7]})["trajectory"].values.tolist() == ["member5", "member7"]
    with pytest.raises(UserError, match="where scenario is historical, ssp126, ssp585"):
        read(runs, select={"scenario": "ssp245"})


def test_runs_under_any_names_take_a_key_and_share_their_statics_in_any_calendar(tmp_path):
    run("ssp126", 1).to_netcdf(tmp_path / "tas_cool_2015-2029.nc")
    run("ssp585", 1).to_netcdf(tmp_path / "tas_warm_2015-2029.nc")
    with pytest.raises(UserError, match=r"data\.trajectories=names"):
        read(tmp_path)
    run("ssp585", 2, "360_day").to_netcdf(tmp_path / "tas_warm_2015-2029.nc")
    run("ssp126", 1).isel(time=0, drop=True).rename(tas="orog").to_netcdf(tmp_path / "orog.nc")
    found = read(tmp_path, trajectories="names")
    assert found["trajectory"].values.tolist() == ["cool", "warm"]
    assert found["tas"].notnull().all()
    assert found["orog"].notnull().all()


def as_variable(folder):
    write_runs(folder, change=lambda maps, scenario, _: maps.assign(co2=("time", co2(scenario))))


def as_wide_table(folder):
    """As in RCMIP, each scenario's column has the history too, and none is called historical."""
    columns = {f"co2_{name}": np.append(co2("historical"), co2(name)) for name in ("ssp126", "ssp585")}
    pd.DataFrame({"year": np.arange(1990, 2030), **columns}).to_csv(write_runs(folder) / "gases.csv", index=False)


def as_sparse_table(folder):
    table = co2_table().replace({"ssp126": "SSP1-2.6"})
    table[table["year"].isin([1990, 2000, 2014, 2015, 2029])].to_csv(write_runs(folder) / "gases.csv", index=False)


@pytest.mark.parametrize("write", [as_variable, as_wide_table, as_sparse_table])
def test_a_forcing_of_time_alone_has_its_scenarios_values(tmp_path, write):
    write(tmp_path)
    found = read(tmp_path, forcings=["co2"])["co2"]
    assert found.dims == ("trajectory", "time")
    for label, (scenario, _) in zip(LABELS, RUNS, strict=True):
        np.testing.assert_allclose(found.sel(trajectory=label).dropna("time"), co2(scenario))


def test_a_table_that_lacks_a_scenario_is_refused(runs, tmp_path):
    co2_table().query("scenario != 'ssp126'").to_csv(tmp_path / "co2.csv", index=False)
    with pytest.raises(UserError, match="has no value for ssp126/r1i1p1f1 from 2015"):
        read([runs, tmp_path / "co2.csv"], forcings=["co2"])


def test_a_yearly_value_is_held_through_its_months_if_it_is_known_ahead(tmp_path):
    synthetic.maps(15, "MS", "2001-11-01").to_netcdf(tmp_path / "maps.nc")
    pd.DataFrame({"year": [2001, 2002, 2003], "co2": [1.0, 2, 4]}).to_csv(tmp_path / "gases.csv", index=False)
    assert read(tmp_path, forcings=["co2"])["co2"].values.tolist() == [1, 1, *[2] * 12, 4]
    with pytest.raises(UserError, match="before it is known"):
        read(tmp_path, inputs=["co2"])
