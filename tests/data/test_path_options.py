"""A source's options are paths where it says so."""

import pytest

import hybridcast
from hybridcast.core.data_settings import DataSettings
from hybridcast.core.record import read_config
from hybridcast.data.sources import Source
from tests import synthetic
from tests.running import SIMULATION, saved, train

READER = """
from pathlib import Path
from tests.synthetic import sites

def declaring(paths, names, *, table: Path, column: str):
    return sites(120)

def silent(paths, names, *, table, column):
    return sites(120)
"""


def located(**keys):
    return Source(DataSettings(history=2, horizon=1, path=["data.csv"], **keys)).located()


def test_a_folder_of_attributes_is_watched_and_stored_in_full(here):
    data = synthetic.sites(120)
    path = saved(data.drop_vars("rate"), "data.nc")
    (here / "statics").mkdir()
    means = []
    for factor in (1, 10):
        (data["rate"] * factor).to_dataframe().to_csv("statics/rates.csv")
        train(f"run{factor}", path, f"model=lstm {SIMULATION} data.attributes=statics", steps=0)
        means.append(hybridcast.load(f"run{factor}")._task.info.statistics["rate"].mean)
    assert means == pytest.approx([0.5, 5])
    assert read_config(here / "run1")["data"]["attributes"] == str(here / "statics")


def test_text_that_happens_to_name_a_file_stays_text(here):
    (here / "date").touch()
    (here / "birch").mkdir()
    assert located(source="series", time_column="date", sites="birch").options == {
        "time_column": "date",
        "sites": "birch",
    }


def test_a_file_of_sites_and_the_attributes_of_paired_series_are_stored_in_full(here):
    (here / "ids.txt").write_text("birch\n")
    assert located(source="camels", sites="ids.txt").options["sites"] == str(here / "ids.txt")
    paired = located(source="grid", targets=["flow"], series={"path": "flow.csv", "attributes": "statics"})
    assert paired.series.options["attributes"] == str(here / "statics")


@pytest.mark.parametrize(("reader", "column"), [("declaring", "date"), ("silent", "day")])
def test_a_users_reader_may_declare_paths_by_their_type(reader, column, here, monkeypatch):
    (here / f"{reader}_reader.py").write_text(READER)
    monkeypatch.syspath_prepend(here)
    for name in ("date", "table.csv"):
        (here / name).touch()
    keys = f"data.source={reader}_reader.{reader} +data.table=table.csv +data.column={column}"
    (here / "conf" / "data").mkdir(parents=True)
    (here / "conf" / "data" / "mine.yaml").write_text("history: 8\nhorizon: 1\ntargets: [flow]\n")
    train("run", "table.csv", f"--config-dir conf model=lstm data=mine +{keys}", steps=0)
    stored = read_config(here / "run")["data"]
    assert (stored["table"], stored["column"]) == (str(here / "table.csv"), column)
