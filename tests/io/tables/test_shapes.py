"""The same values in tables of other shapes than a row for each time and a column for each variable."""

import calendar
import csv
import logging

import numpy as np
import pandas as pd
import pytest

from hybridcast.core.errors import UserError

MONTHS = list(calendar.month_abbr)[1:]
SEASONS = ["DJF", "JFM", "FMA", "MAM", "AMJ", "MJJ", "JJA", "JAS", "ASO", "SON", "OND", "NDJ"]
GERMAN = ["Januar", "Februar", "März", "April", "Mai", "Juni", "Juli", "August", "Sep", "Okt", "Nov", "Dez"]
# Three years, of which the last ends in September. The value of March 2002 is 2.03.
MONTHLY = pd.Series(
    {month: month.year - 2000 + month.month / 100 for month in pd.date_range("2001", "2003-09", freq="MS")}
)
DAYS = pd.date_range("2021-01-01", periods=14)
# A value's hundreds tell its site or variable, and the rest its day.
DAILY = pd.DataFrame({key: 100 * n + DAYS.day / 4 for n, key in enumerate("abc", 1)}, DAYS.astype(str))


def years(separator=",", missing="", end=""):
    grid = MONTHLY.groupby([MONTHLY.index.year, MONTHLY.index.month]).first().unstack()
    cells = {year: [missing if np.isnan(value) else f"{value:6.2f}" for value in row] for year, row in grid.iterrows()}
    return "".join(separator.join([str(year), *row]) + end + "\n" for year, row in cells.items())


def rows(template, **labels):
    """Write a line for each of DAILY's values, with the labels that are given for its columns."""
    return "".join(
        template.format(day=day, value=value, **{key: each[n] for key, each in labels.items()}) + "\n"
        for n, column in enumerate(DAILY)
        for day, value in DAILY[column].items()
    )


def assert_series(variable, expected):
    np.testing.assert_array_equal(variable.time, pd.to_datetime(expected.index))
    np.testing.assert_allclose(variable.squeeze(), expected.to_numpy().T, rtol=1e-6)


BY_MONTH = {
    "yearly means beside": f"Anomalies\nYear,{','.join(MONTHS)},J-D,DJF\n" + years(missing="***", end=",9,9"),
    "numbered": f"year,{','.join(map(str, range(1, 13)))}\n" + years(),
    "German": f"Jahr;{';'.join(GERMAN)}\n" + years(";").replace(".", ",") + "Mittel" + ";1" * 12 + "\n",
    "seasons": f"Year,{','.join(SEASONS)}\n" + years(),
    "pandas": f",{','.join(MONTHS)}\n" + years(),
    "blanks for the rest of the year": f"year {' '.join(MONTHS)} ann\n" + years(" ", " " * 6, "   9.00"),
    "no header": " 2001 2003\n" + years(" ", "-99.90") + " -99.90\n Index 3.4, version 5\n units=degC\n",
    "nines for the rest of the year, and notes": f"Year {' '.join(MONTHS)}\n"
    + years(" ", "99.99")
    + "Divide by 1 to get degrees\n",
    "no header, and minus signs that touch": years(" ", "-99.99").replace(" -", "-"),
    "months as fractions of years": "".join(
        f"{month.year + (month.month - 0.5) / 12:.4f}; {value}\n" for month, value in MONTHLY.items()
    ),
    "remarks after the last rows": "yyyy mm value\n"
    + "".join(f"{m.year} {m.month} {value}{' Provisional' * (m.year > 2002)}\n" for m, value in MONTHLY.items()),
    "no header, and a yearly mean": "".join(
        f"{line} {int(line[:4]) - 2000}.065\n" for line in years(" ", "-999").splitlines()
    ),
    "a season in each row": "SEAS YR value\n"
    + "".join(f"{SEASONS[month.month - 1]} {month.year} {value}\n" for month, value in MONTHLY.items()),
    "no header, a month in each row": "# made up\n"
    + "".join(f"{month.year} {month.month} {value}\n" for month, value in MONTHLY.items()),
}


@pytest.mark.parametrize("names", [None, ["value"], ["index"]])
@pytest.mark.parametrize("text", BY_MONTH.values(), ids=BY_MONTH)
def test_years_by_months_are_one_series_that_answers_to_the_files_name(read, text, names):
    ds = read(text, names, name="index.txt")
    assert list(ds) == (names or ["value"])
    assert_series(next(iter(ds.values())), MONTHLY)


def test_a_column_of_such_a_table_is_a_yearly_series_for_whoever_asks_for_it(read):
    for options in ({"names": ["Mar"]}, {"names": None, "legacy": True}):
        np.testing.assert_allclose(
            read(BY_MONTH["pandas"].replace(",", "year,", 1), **options).Mar, [[1.03, 2.03, 3.03]]
        )


def test_a_faulty_month_is_refused_with_its_line(read):
    with pytest.raises(UserError, match=r"line 3: 'x'"):
        read(BY_MONTH["numbered"].replace("2.05", "x"), None)


def test_years_by_months_may_name_variables_with_a_legend(read):
    body = "".join(f"{name},{line}" for name in ("T2M", "RAIN") for line in years().splitlines(True))
    ds = read(f"T2M     Temperature (C)\nPARAMETER,YEAR,{','.join(MONTHS)}\n{body}", ["T2M"])
    assert_series(ds.T2M, MONTHLY)
    assert (ds.T2M.units, ds.attrs["available"]) == ("degC", ["T2M", "RAIN"])


def test_the_autumn_of_a_water_year_lies_in_the_year_before(read):
    text = f"Water year,{','.join(MONTHS[9:] + MONTHS[:9])}\n" + years()
    assert read(text, None).value.sel(time=["2000-10", "2001-01"]).values.ravel() == pytest.approx([1.01, 1.04])
    with pytest.raises(UserError, match="water year"):
        read(text.replace("Water year", "Year"), None)


@pytest.mark.parametrize("across", ["month", "day"])
def test_a_grid_of_days_and_months_has_no_thirtieth_of_february(read, across):
    days = pd.date_range("2020", "2021-12-31")
    values = pd.Series(np.arange(len(days)), [days.year, days.month, days.day]).rename_axis(["year", "month", "day"])
    ds = read(values.unstack(across).to_csv(), None)
    assert_series(ds.value, pd.Series(values.to_numpy(), days))
    if across == "month":
        assert read(values.unstack(across).to_csv(header=False), None).identical(ds)


GAUGES = ["01099001", "01099002", "01099003"]


@pytest.mark.parametrize(
    ("corner", "options"), [("", {}), ("gauge_id", {}), ("date", {"columns": "sites"})], ids=["blank", "id", "date"]
)
def test_a_column_for_each_site(read, corner, options):
    frame = DAILY.set_axis(GAUGES, axis=1)
    frame.iloc[:2, 1] = np.nan
    ds = read(frame.to_csv(index_label=corner), None, **options)
    assert (ds.site.values.tolist(), ds.recorded.sum("time").values.tolist()) == (GAUGES, [14, 12, 14])
    assert_series(ds.value, frame)
    chosen = read(frame.to_csv(index_label=corner), ["flow"], name="flow.csv", sites=GAUGES[2:], **options)
    assert_series(chosen.flow, DAILY.c)


@pytest.mark.parametrize("options", [{"quoting": csv.QUOTE_ALL}, {"lineterminator": ",\n"}])
def test_numbered_gauges_in_other_dialects(read, options):
    ds = read(DAILY.set_axis([1001.0, 1002.0, 1003.0], axis=1).to_csv(**options), None)
    assert ds.site.values.tolist() == ["1001", "1002", "1003"]
    assert_series(ds.value, DAILY)


def test_gauges_under_several_rows_of_headers(read):
    ds = read("Station,Alder,Birch,Ash\nID,1,2,3\nUnit,cfs,cfs,cfs\n" + DAILY.to_csv(header=False), None)
    assert (ds.site.values.tolist(), ds.value.units) == (["1", "2", "3"], "ft3 s-1")


def test_gauges_beside_a_date_stay_variables_with_a_notice(read, caplog):
    assert list(read(DAILY.set_axis(GAUGES, axis=1).to_csv(index_label="date"), None)) == GAUGES
    assert "data.columns=sites" in caplog.text


LONG = {
    "element": ("station,date,element,value\n" + rows("A,{day},{name},{value}", name="abc"), {}),
    "one column of numbers": ("date,parameter,reading 1,flag\n" + rows("{day},{name},{value},1", name="abc"), {}),
    "stated": ("date,what,value\n" + rows("{day},{name},{value}", name="abc"), {"variable_column": "what"}),
    "no header": ("".join(sorted(rows("US1,{day},{name},{value},,7", name="abc").splitlines(True))), {}),
}


@pytest.mark.parametrize("names", [None, ["c", "a"]])
@pytest.mark.parametrize(("text", "options"), LONG.values(), ids=LONG)
def test_a_column_names_the_variable(read, text, options, names):
    ds = read(text, names, **options)
    assert list(ds) == (names or ["a", "b", "c"])
    for name in ds:
        assert_series(ds[name], DAILY[name])


def test_a_variable_in_rows_has_its_own_units_and_codes(read):
    text = "date,variable,value,unit\n" + rows("{day},{name},{value},{unit}", name="abc", unit=["cfs", "mm", ""])
    ds = read(text, None, missing_values={"b": [200.25, 300.25]})
    assert [(ds[name].attrs.get("units"), ds[name].count()) for name in ds] == [("ft3 s-1", 14), ("mm", 13), (None, 14)]
    with pytest.raises(UserError, match="line 3: 'm3/s' in column unit"):
        read(text.replace("100.5,cfs", "100.5,m3/s"), ["a"])


def test_variables_in_rows_that_differ_in_case_stay_apart_with_a_notice(read, caplog):
    ds = read("date,analyte,result\n" + rows("{day},{name},{value}", name=["CO", "Co", "Cu"]), ["Co", "cu"])
    assert_series(ds.Co, DAILY.b)
    assert "'CO', 'Co' are read as different variables" in caplog.text


def test_a_variable_in_rows_may_have_several_columns(read):
    ds = read("date,variable,low,high\n" + rows("{day},{name},0,{value}", name="abc"), ["b_high"])
    assert_series(ds.b_high, DAILY.b)


SITES = {
    "well": ("well,date,flow\n" + rows("{id},{day},{value}", id=["n", "s", "w"]), {}, ["n", "s", "w"]),
    "plots": (
        "site,plot,date,flow\n" + rows("{id},{day},{value}", id=["A,1", "A,2", "B,1"]),
        {},
        ["A-1", "A-2", "B-1"],
    ),
    "regions": (
        "State Code,Site Num,date,flow\n" + rows("{id},{day},{value}", id=["06,07", "06,08", "08,07"]),
        {},
        ["06-07", "06-08", "08-07"],
    ),
    "stated": (
        "date,x,y,flow\n" + rows("{day},{id},{value}", id=["1,1", "1,2", "2,1"]),
        {"site_column": ["x", "y"]},
        ["1-1", "1-2", "2-1"],
    ),
}


@pytest.mark.parametrize("names", [None, ["flow"]])
@pytest.mark.parametrize(("text", "options", "sites"), SITES.values(), ids=SITES)
def test_columns_name_the_site(read, text, options, sites, names):
    ds = read(text, names, **options)
    assert (ds.site.values.tolist(), list(ds)) == (sites, ["flow"])
    assert_series(ds.flow, DAILY)


def test_an_unknown_column_of_labels_is_named_with_its_keys(read, caplog):
    text = "pozo,date,flow\n" + rows("{id},{day},{value}", id="xyz")
    with pytest.raises(UserError, match=r"pozo \(x, y, z\).*data.site_column=pozo.*data.variable_column=pozo"):
        read(text)
    in_turn = text.replace("y,2021", "y,2022").replace("z,2021", "z,2023")
    assert read(in_turn).sizes == {"site": 1, "time": 42}
    assert "data.site_column=pozo" in caplog.text


def test_depths_are_named_as_what_parts_the_rows(read):
    with pytest.raises(UserError, match=r"differ in depth \(1, 2, 5\)"):
        read("date,depth,flow\n" + rows("{day},{depth},{value}", depth="125"))


def test_variables_may_have_numbers_for_names(read):
    assert_series(read("ID,PARAM,Date,Value\n" + rows("A,{code},{day},{value}", code="125"), ["5"])["5"], DAILY.c)


def test_flags_and_a_river_that_only_describes_the_site_part_nothing(read, caplog):
    lines = (f"Rhine,{day},{'AP'[n > 9]},{value}\n" for n, (day, value) in enumerate(DAILY.a.items()))
    assert read("river,date,status,flow\n" + "".join(lines)).site.item() == "gauge [1]"
    assert not caplog.text


def lines(template):
    return "".join(template.format(day=day, value=value) + "\n" for day, value in zip(DAYS, DAILY.a, strict=True))


HEADERLESS = {
    "plain": lines("{day:%Y-%m-%d},{value}"),
    "key lines and a flag": "station,id,99001\ndataType,units,m3/s\ndataType,period,Day\ndata,first,2021-01-01\n"
    + lines("{day:%Y-%m-%d},{value}").replace("100.5\n", "100.5,E\n"),
    "key lines with colons": "Pegel:\n seit: ;Höhe:\n 01.01.1990;400,00\nEinheit: ;m³/s\nWerte:\n"
    + lines("{day:%d.%m.%Y} 00:00:00 ; {value}")
    .replace(".25", ",25")
    .replace(".5\n", ",5\n")
    .replace(".75", ",75")
    .replace(".0\n", "\n")
    + "15.01.2021 00:00:00 ;Lücke\n",
    "an id and parts": lines("01013500 {day:%Y %m %d} {value} A"),
    "day of year": lines("{day:%Y %j} {value}"),
    "a clock": lines("{day:%Y%m%d}\t00:00\t{value}"),
    "a note among the rows": lines("{day:%Y-%m-%d},{value}").replace("2021-01-03", "New sensor\n2021-01-03"),
}


@pytest.mark.parametrize("text", HEADERLESS.values(), ids=HEADERLESS)
def test_a_table_without_a_header(read, text):
    ds = read(text, None)
    assert_series(ds.value, DAILY.a)
    assert (list(ds), ds.value.attrs.get("units")) == (["value"], "m3 s-1" if "/s" in text else None)


def test_columns_without_a_header_have_numbers_or_the_users_names(read, caplog):
    caplog.set_level(logging.INFO)
    text = lines("{day:%Y %m %d} 7 {value}")
    assert_series(read(text, ["column5"]).column5, DAILY.a)
    assert "year, month, day, column 4, column 5" in caplog.text
    ds = read(text, None, columns=["year", "month", "day", "rain", "flow (cfs)"])
    assert (list(ds), ds.flow.units) == (["rain", "flow"], "ft3 s-1")
    with pytest.raises(UserError, match=r"data\.columns has 2 names.*5 columns"):
        read(text, columns=["date", "flow"])
    assert_series(read(lines("{day:%y%m%d},{value}"), columns=["date", "flow"], date_format="%y%m%d").flow, DAILY.a)


def test_numbers_of_sites_are_not_taken_for_hours(read):
    text = "".join(sorted(rows("{day},{id},{value}", id="123").splitlines(True)))
    with pytest.raises(UserError, match="different values"):
        read(text, None)
    assert_series(read(text, columns=["date", "site", "flow"]).flow, DAILY)


@pytest.mark.parametrize("names", [None, ["t2m", "latitude"]])
def test_the_cells_of_a_map_in_a_table_are_sites(read, names):
    ds = read("time,lat,lon,t2m\n" + rows("{day},{lat},{lon},{value}", lat=[47.0, 47.25, 47.25], lon=[8, 8, 9]), names)
    assert ds.site.values.tolist() == ["47.0-8", "47.25-8", "47.25-9"]
    assert_series(ds.t2m, DAILY)
    assert ds.latitude.values.tolist() == [47, 47.25, 47.25]


def test_a_samples_time_of_day_is_not_taken_for_a_label(read, caplog):
    read("date,sampled at,value\n" + "".join(f"{day},10:{n % 2}0,{n}\n" for n, day in enumerate(DAILY.index)), None)
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
