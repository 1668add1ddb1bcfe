"""The groundwater challenge's two layouts, and each site's own periods. The data is made up."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hybridcast
from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError
from hybridcast.core.settings import parse
from hybridcast.data.cache import cached_store
from hybridcast.data.sources import Source
from hybridcast.data.splits import assign_splits
from hybridcast.io.recognition import recognise
from hybridcast.io.sites import wells
from tests.running import succeed

DAYS = pd.date_range("2014-01-01", "2017-12-31")
COLUMNS = {"Sweden_2": {"rr": 1, "et": 2, "tg": 3}, "USA": {"PRCP": 4, "ET": 5, "TMAX": 8, "TMIN": 4, "Stage_m": 7}}
NAMES = ["head", "prcp", "pet", "tmean", "stage", "latitude"]
PERIODS = "Sweden_2,68.5,2014-01-01,2015-12-31,2016,2017\nUSA,41.5,2014-03,2016-12,2017-02-01,2017-06-30\n"


@pytest.fixture
def layouts(here):
    """The repository's folders, and a file for each well."""
    (here / "joined").mkdir()
    for well, columns in COLUMNS.items():
        inputs = pd.DataFrame(columns, index=DAYS).add(np.arange(len(DAYS)) % 2, axis=0)
        heads = pd.DataFrame({"head": np.arange(len(DAYS)) % 11}, index=DAYS)[::7]
        (folder := here / "repository" / "data" / well).mkdir(parents=True)
        inputs.to_csv(folder / "input_data.csv")
        heads.to_csv(folder / "heads_full.csv", index_label="Date" if well == "Sweden_2" else None)
        inputs.join(heads).to_csv(here / "joined" / f"{well}.csv", index_label="date")
    (here / "repository" / "data" / "locations.csv").write_text("location;lat;lon\nSweden_2;68,5;18,8\nUSA;41,5;-72,3")
    (here / "joined" / "wells.csv").write_text("well,lat,train_start,train_end,test_start,test_end\n" + PERIODS)
    (here / "joined" / "team_scores.csv").write_text("team,well,nse\na,USA,0.5\n")


def test_both_layouts_give_the_same_variables(layouts):
    ds = wells.read(["repository"], NAMES)
    xr.testing.assert_equal(ds, wells.read(["joined"], NAMES))
    first = ds.isel(time=0).to_dataarray().values.T
    np.testing.assert_array_equal(first, [[0, 1, 2, 3, np.nan, 68.5], [0, 4, 5, 6, 7, 41.5]])


def test_both_layouts_are_recognised_and_other_wells_are_not(layouts, here):
    assert recognise(["repository"]) == recognise(["joined"]) == "wells"
    (here / "joined" / "Sweden_2.csv").unlink()
    assert recognise(["joined"]) == "series"


def periods(path, **split):
    """The American well's periods, by split."""
    keys = {"source": "wells", "path": path, "targets": ["head"], "forcings": ["prcp"], "history": 8, "horizon": 0}
    data = parse(DataSettings, keys | {"split": split}, "data.")
    index = cached_store(Source(data), data).index
    segments = [each for each in assign_splits(index, data) if each.site == "USA"]
    return {each.split: " ".join(map(index.time_axis.format, (each.first, each.last))) for each in segments}


def test_each_well_has_its_own_periods(layouts):
    # Of 1,037 days, 15 in 85 are 183.
    expected = {"train": "2014-03-01 2016-07-01", "val": "2016-07-02 2016-12-31", "test": "2017-02-01 2017-06-30"}
    assert periods("joined") == periods("repository", table="joined/wells.csv") == expected
    assert periods("joined", block="30D")["val"] == "2016-12-02 2016-12-31"
    assert periods("repository")["test"] == "2017-01-01 2017-12-31"
    assert periods("joined", test="2017")["test"] == "2017-01-01 2017-12-31"


def test_folds_of_time_keep_to_the_tables_training_period(layouts):
    assert periods("joined", by="time", folds=3, fold=2)["test"] == "2016-01-02 2016-12-31"


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("USA,0,2014,2016,2017,2017\n", "lacks train_start or train_end for Sweden_2"),
        (PERIODS.replace("2016,", "2015,"), "overlap at Sweden_2"),
    ],
)
def test_a_faulty_table_is_refused(layouts, here, rows, message):
    (here / "own.csv").write_text("well,lat,train_start,train_end,test_start,test_end\n" + rows)
    with pytest.raises(UserError, match=message):
        periods("joined", table="own.csv")


def test_an_aquifer_model_simulates_each_well_about_its_own_datum(layouts):
    table = pd.read_csv("joined/USA.csv")
    table.assign(head=table["head"] / 100 + 300).to_csv("joined/USA.csv", index=False)
    small = "data.history=200 data.warmup=130 data.batch_size=2 trainer.max_steps=1 rivals=[] report=false"
    succeed(f"train experiment=groundwater_hybrid data.path=joined {small} hydra.run.dir=run")
    heads = hybridcast.load("run").predict("joined")["head"]
    assert abs(heads.sel(site="USA") - 300.05).max() < 0.3
    assert heads.sel(site="Sweden_2").max() < 20
