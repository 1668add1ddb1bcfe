from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError
from hybridcast.data.tables.columns import with_table_roles
from hybridcast.data.tables.reading import read_rows
from hybridcast.data.tables.source import table_source
from hybridcast.io.recognition import recognise
from hybridcast.io.synthetic.soils import simulate_soils


def settings(path, **keys):
    return DataSettings(source="table", path=[str(path)], history=1, horizon=0, legacy_reading=False, **keys)


def roles(path, **keys):
    source = table_source(settings(path, **keys))
    return with_table_roles(source.read(), source)


def read(text, **keys):
    Path("table.csv").write_text(text, encoding="utf-8")
    return read_rows(settings("table.csv", **keys))


def test_ids_groups_dates_and_other_targets_are_no_predictors_and_the_rest_are_named(here, caplog):
    table = simulate_soils(1.8, 60)
    extra = {"region": ["north", "south"] * 30, "taken": "2021-05-03", "POINTID": np.arange(60)[::-1] * 7, "lab": 1}
    table.assign(**extra, counter=np.arange(60), NO=table["ph"] / 7).to_csv("soil.csv")
    data = roles("soil.csv", targets=["soc", "ph"], split={"group": "region"}, exclude=["slope"])
    assert data.inputs == ["temperature", "precipitation", "litter", "clay", "land_use", "NO"]
    assert data.categories == ["land_use"]
    assert "these columns are taken: temperature, precipitation, litter, clay, land_use, NO." in caplog.text
    assert "age (mostly missing)" in caplog.text


def test_inputs_forcings_and_statics_are_all_predictors(soil_file, caplog):
    data = roles(
        soil_file, targets=["soc"], inputs=["CLAY"], forcings=["lat"], statics=["land_use", "clay (%)", "site"]
    )
    assert (data.inputs, data.forcings, data.statics) == (["CLAY", "lat", "land_use", "site"], [], [])
    assert "ids or groups, which say nothing of a new sample: site" in caplog.text


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"targets": ["soc"], "statics": ["SOC"]}, "SOC is a target"),
        ({"targets": ["land_use"]}, "A target must be a number"),
        ({"targets": ["sock"]}, "data.targets names sock"),
        ({}, "data.targets is not set"),
        ({"targets": ["soc"], "step": "1D"}, "data.step means nothing"),
        ({"targets": ["soc"], "split": {"test": 2020}}, "data.split.test means nothing"),
    ],
)
def test_a_mistake_is_named(soil_file, keys, message):
    with pytest.raises(UserError, match=message):
        roles(soil_file, **keys)


def test_a_spreadsheets_table_keeps_every_sample_and_loses_its_total(here):
    rows = ["Survey of 2020;;", "id;use;pH (H2O)", "A1;crop;", "A2;crop;5,5", "A3;;", "A4;wood;-9999", "A5;wood;6,25"]
    found = read("\n".join([*rows, "Mean;;5,875"]), categories=["use"])
    assert found["id"].to_numpy().tolist() == ["A1", "A2", "A3", "A4", "A5"]
    assert found["use"].to_numpy().tolist() == ["crop", "crop", "", "wood", "wood"]
    np.testing.assert_array_equal(found["pH"], [np.nan, 5.5, np.nan, np.nan, 6.25])


def test_numbers_may_name_the_columns(here):
    assert read("id,soc,350,351\nA,1.5,0.2,0.3\nB,2.5,0.4,0.5\n")["351"].to_numpy().tolist() == pytest.approx(
        [0.3, 0.5]
    )


def test_tables_are_joined_by_their_id_or_stacked(here):
    for name, text in {
        "joined/a.csv": "plot,clay\n01,10.5\n02,20.5\n",
        "joined/b.csv": "plot,soc\n3,3.5\n1,1.5\n",
        "stacked/a.csv": "plot,clay\n01,10.5\n",
        "stacked/b.csv": "clay,plot\n20.5,01\n",
    }.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    joined = read_rows(settings("joined"))
    np.testing.assert_array_equal([joined["clay"], joined["soc"]], [[10.5, 20.5, np.nan], [1.5, np.nan, 3.5]])
    assert read_rows(settings("stacked"))["clay"].to_numpy().tolist() == [10.5, 20.5]


def joined(**texts):
    Path("tables").mkdir()
    for name, text in texts.items():
        Path("tables", f"{name}.csv").write_text(text)
    return read_rows(settings("tables"))


def test_each_layer_gets_the_columns_of_its_profile(here, caplog):
    found = joined(a="profile,rain\nA,1.5\nB,2.5\nC,3.5\n", b="profile,soc\nB,0.5\nA,4.5\nB,5.5\nD,6.5\n")
    np.testing.assert_array_equal([found["rain"], found["soc"]], [[2.5, 1.5, 2.5, np.nan], [0.5, 4.5, 5.5, 6.5]])
    assert "a.csv has no row for 1 of the 4 samples" in caplog.text
    assert "b.csv has no sample for 1 row" in caplog.text


def test_two_tables_that_both_repeat_their_ids_are_refused(here):
    with pytest.raises(UserError, match="'A' in column profile occurs twice"):
        joined(a="profile,rain\nA,1.5\nA,2.5\n", b="profile,soc\nA,0.5\nA,4.5\n")


def test_tables_of_the_same_samples_are_joined_though_they_share_most_columns(here):
    found = joined(a="id,lat,lon,clay\nA,1.5,2.5,3.5\nB,4.5,5.5,6.5\n", b="id,lat,lon,soc\nB,4.5,5.5,7.5\n")
    np.testing.assert_array_equal([found["clay"], found["soc"]], [[3.5, 6.5], [np.nan, 7.5]])


@pytest.mark.parametrize("ids", [["#1", "B", "#3"], ["#1", "#2", "#3"], ["A", "B", "#C"]])
def test_an_id_may_begin_with_a_hash_and_a_row_that_is_commented_out_is_named(here, caplog, ids):
    rows = [f"{name},{number}.5,7.5" for number, name in enumerate(ids)]
    found = read("\n".join(["# A survey", "id,clay,ph", *rows, "# D,9.5,7.5", "# The end", ""]))
    assert found["id"].to_numpy().tolist() == ids
    assert found["clay"].to_numpy().tolist() == [0.5, 1.5, 2.5]
    assert "line 6 is a comment and is left out" in caplog.text
    assert "The end" not in caplog.text


def test_only_tables_without_any_dates_are_recognised(soil_file, here):
    pd.read_csv(soil_file).to_csv("attributes.csv", index=False)
    assert recognise(["."]) == "table"
    Path("flow.csv").write_text("date,flow\n2001-01-01,1.5\n2001-01-02,2.5\n")
    assert recognise(["."]) == "series"
