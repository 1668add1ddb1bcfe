import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest

from hybridcast.core.errors import UserError
from hybridcast.io.sites import series

HOURS = pd.date_range("2021-01-01 22:00", periods=4, freq="h")
FLOW = [1.234, None, 1234, 0.1]
ROWS = [["Date", "Flow (m3/s)"], *zip(HOURS.to_pydatetime(), FLOW, strict=True)]
NOTES = [["Made up"], ["Gauged since", 1990]]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return [str(path)]


@pytest.mark.parametrize(
    "rows",
    [
        [[], ["The weir's flow"], [], *ROWS],
        [[None, *row] for row in ROWS],
        [["Date", "Time", "Flow (m3/s)"], *([time.date(), time.time(), flow] for time, flow in ROWS[1:])],
        [ROWS[0], *([time - datetime.timedelta(milliseconds=2), flow] for time, flow in ROWS[1:])],
        [[*ROWS[0], "level"], *([*row, "0,5"] for row in ROWS[1:])],
    ],
    ids=["a title", "indented", "a clock", "rounding", "text with decimal commas beside"],
)
def test_a_sheet_is_read_as_its_text_would_be(tmp_path, rows):
    ds = series.read(workbook(tmp_path / "weir.xlsx", Notes=NOTES, Data=rows, Empty=[]), ["flow"])
    assert (ds.site.item(), ds.flow.units) == ("weir", "m3 s-1")
    np.testing.assert_array_equal(ds.time, HOURS)
    np.testing.assert_array_equal(ds.flow[0], np.array(FLOW, np.float32))


def test_sheets_count_as_files(tmp_path):
    paths = workbook(tmp_path / "rivers.xlsx", **{"Alder": ROWS, "St. Mary": ROWS})
    assert series.read(paths, None).site.values.tolist() == ["Alder", "St. Mary"]
    assert series.read(paths, None, sites=["Alder"]).site.item() == "Alder"
    assert series.read(paths, None, sheet="Alder").site.item() == "rivers"
    with pytest.raises(UserError, match="Did you mean Alder"):
        series.read(paths, None, sheet="alde")
    ds = series.read(workbook(tmp_path / "weir.xlsx", flow=ROWS, met=[["Date", "rain"], *ROWS[1:]]), None)
    assert (ds.site.item(), list(ds)) == ("weir", ["Flow", "rain"])


def test_a_faulty_cell_is_named_by_its_row(tmp_path):
    with pytest.raises(UserError, match=r"weir\.xlsx, row 8: 'dry'"):
        series.read(workbook(tmp_path / "weir.xlsx", Data=[[], [], *ROWS, [ROWS[1][0], "dry"]]), ["flow"])
    (tmp_path / "cut.xlsx").write_bytes((tmp_path / "weir.xlsx").read_bytes()[:900])
    with pytest.raises(UserError, match=r"Could not read .*cut\.xlsx"):
        series.read([str(tmp_path / "cut.xlsx")], None)


def test_a_workbook_among_other_files_is_read_only_if_it_is_named(tmp_path):
    paths = workbook(tmp_path / "weir.xlsx", Data=ROWS)
    assert series.read([str(tmp_path)], None).site.item() == "weir"
    (tmp_path / "ford.csv").write_text("date,Flow\n2021-01-01,1\n")
    assert series.read([str(tmp_path)], None).site.item() == "ford"
    assert series.read([str(tmp_path), *paths], None).site.values.tolist() == ["ford", "weir"]


def test_statics_may_be_in_a_workbook(tmp_path):
    (about,) = workbook(tmp_path / "about.xlsx", Sites=[["site", "area"], ["weir", 7.5]])
    assert series.read(workbook(tmp_path / "weir.xlsx", Data=ROWS), ["flow", "area"], attributes=about).area == 7.5
