"""One small table, written in the ways that people write tables."""

import gzip

import numpy as np
import pandas as pd
import pytest

from hybridcast.core.errors import UserError
from hybridcast.core.units import spell_units
from hybridcast.io.tables.numbers import holds_numbers

DAYS = ["2020-01-12", "2020-01-13", "2020-01-14"]
FLOW = [1.5, np.nan, 1234.25]
BODY = "2020-01-12,1.5,3\n2020-01-13,,4\n2020-01-14,1234.25,5\n"
PLAIN = "date,flow,rain\n" + BODY


def assert_times(ds, expected):
    np.testing.assert_array_equal(ds.time, np.array(expected, "datetime64[ns]"))


LAYOUTS = {
    "byte-order mark and CR": "\ufeff" + PLAIN.replace("\n", "\r"),
    "padding and case": PLAIN.upper().replace(",", " , "),
    "decimal commas": "date;flow;rain\n12.01.2020;1,5;3\n13.01.2020;NA;4\n14.01.2020;1.234,25;5\n",
    "thousands": PLAIN.replace("1234.25", '"1,234.25"'),
    "blanks": "date    flow (cfs)  rain\n2020-01-12  1.5 3\n2020-01-13 -9999.0 4\n2020-01-14 1234.25 5\n",
    "blanks and a clock": "time flow\n2020-01-12 00:00 1.5\n2020-01-13 00:00 -999\n2020-01-14 00:00 1234.25\n",
    "blanks and tabs": "Year Mnth Day\tflow\n2020 01 12\t1.5\n2020 01 13\tNaN\n2020 01 14\t1234.25\n",
    "title and footer": "Daily flow, 2020,,\n,,\n" + PLAIN + "Total,1235.75,12\nSource: a gauge\n",
    "a table above": "lat,lon,height\n52.5,13.4,38\n\n" + PLAIN,
    "long preamble": "".join(f"key {n},{n}\n" for n in range(300)) + PLAIN,
    "commented header": "# made by hand\n# date,flow,rain\n" + BODY,
    "logger": '"TOA5","hut","CR1000","1234"\n"TIMESTAMP","flow","rain"\n"TS","m/s","mm"\n"","Avg","Tot"\n' + BODY,
    "repeated header": PLAIN.replace("2020-01-13", "date,flow,rain\n# a remark\n\n2020-01-13"),
    "unnamed index": PLAIN.replace("date", ""),
    "trailing delimiter": PLAIN.replace("\n", ",\n"),
    "short rows": PLAIN.replace(",,4", ""),
    "unsorted and repeated": "date,flow,rain\n2020-01-14,1234.25,5\n2020-01-12,,3\n" + BODY,
    "faults in another column": PLAIN.replace(",3\n", ",trace\n") + "2020-01-14,1234.25,6\n",
    "day of year": "year,doy,flow\n2020,12,1.5\n2020,13,NA\n2020,14,1234.25\n",
    "month names": "Year,Month,Day,flow\n2020,Jan,12,1.5\n2020,Jan,13,NA\n2020,January,14,1234.25\n",
    "no clock": "date;hh:mm;flow\n2020-01-12;--:--;1.5\n2020-01-13;--:--;\n2020-01-14;--:--;1234.25\n",
    "humidity": "fecha,HR,flow\n2020-01-12,45,1.5\n2020-01-13,50,\n2020-01-14,55,1234.25\n",
    "R's row names": '"date" "flow"\n"1" 2020-01-12 1.5\n"2" 2020-01-13 NA\n"3" 2020-01-14 1234.25\n',
    "a spreadsheet's error": PLAIN.replace(",,4", ",#DIV/0!,4"),
    "a buoy's MM": "#YY MM DD flow\n#yr mo dy m/s\n2020 01 12 1.5\n2020 01 13 MM\n2020 01 14 1234.25\n",
    "Météo-France": "ALTI;AAAAMMJJ;flow\n9;20200112;1.5\n9;20200113;\n9;20200114;1234.25\n",
    "fixed widths": "date      flow   rain\n20200112      1.5  3\n20200113           4\n20200114  1234.25  5\n",
    "an id that counts rows": "id,date,flow\n1,2020-01-12,1.5\n2,2020-01-13,\n3,2020-01-14,1234.25\n",
}


@pytest.mark.parametrize("text", LAYOUTS.values(), ids=LAYOUTS)
def test_layouts_give_the_same_values(read, text):
    ds = read(text)
    assert_times(ds, DAYS)
    np.testing.assert_array_equal(ds.flow, [FLOW])
    assert ds.site.values.tolist() == ["gauge [1]"]
    assert ds.recorded.all()


@pytest.mark.parametrize(
    "layout",
    [
        *("%Y-%m-%dT%H:%M:%S", "%Y/%m/%d %H:%M", "%Y%m%d%H%M", "%Y%m%d %H%M", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p"),
        *("%d-%b-%Y %H:%M", '"%a, %d %B %Y %H:%M GMT"', '"%b %d, %Y %H:%M"', "%Y-%m-%dT%H:%MZ"),
    ],
)
def test_spellings_of_times(read, layout):
    times = pd.date_range("2020-02-12 00:30", periods=6, freq="6h")
    assert_times(read("when,flow\n" + "".join(f"{time:{layout}},1\n" for time in times)), times)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("date,time,flow\n2020-01-12,24:00,1\n2020-01-13,0:30,1", {}, ["2020-01-13T00:00", "2020-01-13T00:30"]),
        ("year,doy,hour,flow\n2020,1,23.5,1\n2020,2,0,1", {}, ["2020-01-01T23:30", "2020-01-02T00:00"]),
        ("year,doy,hhmm,flow\n2020,1,30,1\n2020,1,2400,1", {}, ["2020-01-01T00:30", "2020-01-02T00:00"]),
        ("#YY MM DD hh mm flow\n#yr mo dy hr mn m/s\n2020 01 02 03 04 1", {}, ["2020-01-02T03:04"]),
        ("year,month,min,flow\n2020,1,5,1\n2020,2,6,1", {}, ["2020-01", "2020-02"]),
        ("TIMESTAMP,flow\n202001,1\n202002,1", {}, ["2020-01", "2020-02"]),
        ("a,m,flow\n2020,1,1\n2020,2,1", {"time_column": ["a", "m"]}, ["2020-01", "2020-02"]),
        ("date,flow\n01/02/2020,1", {"date_format": "%d/%m/%Y"}, ["2020-02-01"]),
        ("date,flow\n1/2/55,1\n1/2/05,1", {"date_format": "%m/%d/%y"}, ["1955-01-02", "2005-01-02"]),
        ("date,flow\n43835.25,1", {"date_format": "days since 1899-12-30"}, ["2020-01-05T06:00"]),
        ("date,flow\n1500-03-01,1", {}, None),
        ("date,flow\n1500-03-01 06:00,1", {}, None),
        ("date,flow\n1500-03-01T06:00+01:00,1", {}, None),
        ("t,flow\n2020-03-29T01:00+01:00,1\n2020-03-29T03:00+02:00,1", {}, ["2020-03-29T00", "2020-03-29T01"]),
        ("t,flow\n2020-01-01 01:00-03:30,1", {"date_format": "%Y-%m-%d %H:%M%z"}, ["2020-01-01T04:30"]),
        ("t,flow\n2020-03-29T00:00+01:00,1\n2020-03-30T00:00+02:00,1", {}, ["2020-03-29", "2020-03-30"]),
        (
            "t,flow\n2020-10-25 01:00,1\n2020-10-25 02:00,2\n2020-10-25 02:00,3\n2020-10-25 03:00,4",
            {"timezone": "Europe/Berlin"},
            pd.date_range("2020-10-24 23:00", periods=4, freq="h"),
        ),
    ],
)
def test_times(read, text, options, expected):
    ds = read(text, **options)
    if expected is None:
        assert ds.time.dt.year.item() == 1500
    else:
        assert_times(ds, expected)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("date,flow\n01/01/2020,1\n01/02/2020,2\n", {}, r"line 3: '01/02/2020'.*data.date_format='%d/%m/%Y'"),
        ("date,flow\n01.02.2020 10:00,1\n", {}, r"data.date_format='%d.%m.%Y %H:%M'"),
        ("date,flow\n13/01/2020,1\n14/01/2020,1\n01/15/2020,2\n", {}, "line 4.*another order"),
        ("date,flow\n13/01/20,1\n", {}, "line 2.*data.date_format"),
        ("date,flow\n1700000000,1\n", {}, "line 2.*data.date_format"),
        ("date,flow\n2020-02-30,1\n", {}, "line 2: '2020-02-30'"),
        ("year,doy,flow\n2021,366,1\n", {}, "line 2: '366'"),
        ("date,flow\n2020-01-01,1\n,2\n2020-01-03,3\n", {}, "line 3"),
        ("date,flow\n2020-01-01T01:00Z,1\n2020-01-01T02:00,1\n", {}, "line 3.*no time zone"),
        ("date,flow\n2020-03-29 02:30,1\n", {"timezone": "Europe/Berlin"}, "line 2.*skipped"),
        ("date,flow\n2020-03-29 02:30,1\n", {"timezone": "Mars"}, "data.timezone is 'Mars'"),
        ("start,end,flow\n2020-01-01,2020-01-02,1\n", {}, "data.time_column=start"),
        ("step,flow\n1,2\n", {}, "no column of dates"),
        ("date;flow\n2020-01-01;1,234\n", {}, "line 2: '1,234'.*data.decimal"),
        ("date;flow\n2020-01-01;987\n2020-01-02;1.234\n", {}, "line 3: '1.234'.*data.decimal"),
        ("date\tflow\train\n2020-01-01\t1.234\t0,5\n", {}, "line 2: '1.234'.*data.decimal"),
        ("date;flow\n2020-01-01;1.5\n2020-01-02;2,5\n", {}, "line 3: '2,5'.*data.decimal"),
        (PLAIN.replace("1.5", "<LOD"), {}, "line 2: '<LOD' in column flow.*data.missing_values"),
        (PLAIN.replace("1.5", "1,5"), {}, "line 2 has 4 cells"),
        ("date flow rain\n2020-01-01 1 2\n2020-01-02 1 2\n2020-01-03 3\n", {}, "line 4 has 2 cells"),
        (PLAIN.replace(",3\n", ',"3\n'), {}, "line 2: a quotation mark"),
        (PLAIN + "2020-01-12,2.5,3\n", {}, "1.5 in .*line 2; 2.5 in .*line 5"),
        (PLAIN + "\ndate,snow\n2020-01-15,9\n", {}, "line 6 starts a second table"),
        (PLAIN.replace("rain", "flow"), {}, "flow could mean"),
        ("date,flow (°C)\n2020-01-01,1\n".encode("cp1252"), {}, "data.encoding"),
        (PLAIN.encode("utf-16-le"), {}, "data.encoding"),
        (PLAIN.encode("utf-16-be"), {}, "data.encoding"),
        (PLAIN.encode("utf-16"), {}, "data.encoding=utf-16"),
        (PLAIN, {"encoding": "morse"}, "data.encoding is 'morse'"),
        (PLAIN, {"time_column": "dat"}, "Did you mean date"),
        ("", {}, "has no rows"),
        ("date,flow\n", {}, "has no rows"),
        ("<!DOCTYPE html>\n<html>Error 404</html>", {}, "web page"),
        (gzip.compress(PLAIN.encode())[:-12], {"name": "cut.csv.gz"}, "Could not read .*cut.csv.gz"),
        (b"PAR1", {"name": "cut.parquet"}, "Could not read .*cut.parquet"),
    ],
)
def test_doubt_is_refused(read, text, options, message):
    with pytest.raises(UserError, match=message):
        read(text, **options)


@pytest.mark.parametrize(
    ("text", "options", "value"),
    [
        ("date;flow\n2020-01-01;1,234\n", {"decimal": ","}, 1.234),
        ("date;flow\n2020-01-01;1.234\n", {"decimal": ","}, 1234),
        ("date;flow;rain\n2020-01-01;1,234;0,5\n", {}, 1.234),
        ("date,flow\n2020-01-01,T\n", {"missing_values": ["T"]}, np.nan),
        ("date,flow\n2020-01-01,99.90\n", {"missing_values": [99.9]}, np.nan),
        ("date,flow (°C)\n2020-01-01,1\n".encode("cp1252"), {"encoding": "cp1252"}, 1),
        ("date\tflow\r\n2020-01-01\t1\r\n".encode("utf-16"), {"encoding": "utf-16"}, 1),
        ("t~flow\n2020-01-01~1\n", {"delimiter": "~"}, 1),
        ("title\n,10,flow\n2020-01-01,0,1\n", {"header_line": 2}, 1),
        (gzip.compress(b"date,flow\n2020-01-01,1\n"), {"name": "a.csv.gz"}, 1),
    ],
)
def test_keys_settle_doubt(read, text, options, value):
    np.testing.assert_array_equal(read(text, **options).flow, np.float32([[value]]))


@pytest.mark.parametrize(
    ("name", "clocks"),
    [
        ("time", ["10.15", "10.30", "11"]),
        ("hour", ["10.25", "10.5", "11.0"]),
        ("Hora UTC", ["1015 UTC", "1030 UTC", "1100 UTC"]),
        ("Tid (UTC)", ["10:15:00", "10:30:00", "11:00:00"]),
    ],
)
def test_clocks_in_a_column_of_their_own(read, name, clocks):
    ds = read(f"date,{name},flow\n" + "".join(f"2020-01-12,{clock},1\n" for clock in clocks))
    assert_times(ds, ["2020-01-12T10:15", "2020-01-12T10:30", "2020-01-12T11:00"])


def test_a_note_of_two_lines_does_not_hide_the_header_of_named_and_numbered_sites(read):
    rows = "".join(f"0101,{day},2,\n" for day in DAYS)
    ds = read(f'site,date,flow,note\nalder,{DAYS[0]},1,"ice,\nthen none"\nalder,{DAYS[1]},3,\n{rows}')
    np.testing.assert_array_equal(ds.flow, [[2, 2, 2], [1, 3, np.nan]])


def test_ids_that_look_the_same_are_one_site(read):
    ids = ["Río Alto", "Río\u00a0Alto", "Ri\u0301o Alto\0"]
    ds = read("site,date,flow\n" + "".join(f"{site},{day},1\n" for site, day in zip(ids, DAYS, strict=True)))
    assert ds.site.values.tolist() == ["Río Alto"]


@pytest.mark.parametrize("cell", ["(4.4)", "4.4-", "4.4 cm"])
def test_a_column_of_numbers_that_cannot_be_read_gets_a_notice(read, caplog, cell):
    assert list(read(f"date,flow,temp\n2020-01-12,1,{cell}\n", None)) == ["flow"]
    assert f"{cell!r} in column temp is not a number" in caplog.text


def test_a_row_cut_short_is_left_out(read, caplog):
    assert_times(read(PLAIN[:-8]), DAYS[:2])
    assert "ends in the middle of line 4" in caplog.text


def test_names_and_units(read):
    text = "date,PRCP(mm/day),T,note\n,,°C,\n2020-01-01,1,2,dry\n"
    ds = read(text, ["prcp", "PRCP(mm/day)", " t", "snow"])
    assert {name: ds[name].units for name in ds} == {"prcp": "mm day-1", "PRCP(mm/day)": "mm day-1", " t": "degC"}
    assert ds.attrs["available"] == list(read(text, None)) == ["PRCP", "T"]


def test_a_faulty_column_that_nobody_asked_for_is_a_warning(read, caplog):
    assert list(read(PLAIN.replace(",3\n", ",wet\n"), None)) == ["flow"]
    assert "line 2: 'wet'" in caplog.text


def test_a_lat_that_is_no_position_stays_a_series(read):
    ds = read("date,LAT,lon\n2020-01-01,10,7.5\n2020-01-02,80,7.5\n", None)
    assert {name: ds[name].dims for name in ds} == {"LAT": ("site", "time"), "longitude": ("site",)}


@pytest.mark.parametrize(
    ("written", "spelled"),
    [
        ("W/m²", "W m-2"),
        ("µmol/m^2/s", "umol m-2 s-1"),
        ("[cfs]", "ft3 s-1"),
        ("kg m-2 s-1", "kg m-2 s-1"),
        ("NTU", "NTU"),
    ],
)
def test_units_are_spelled_as_in_udunits(written, spelled):
    assert spell_units(written) == spelled


def test_a_number_with_many_decimals_is_meant_as_one():
    assert holds_numbers(pd.Series(["43.9761792", "-71.6795244"], dtype="string"))
