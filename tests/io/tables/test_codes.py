"""Cells that don't mean the number they show, what a preamble says, and bytes of another encoding."""

import numpy as np
import pytest

from hybridcast.core.errors import UserError

NAN = np.nan


def table(header, *rows, separator=","):
    return "\n".join([header, *(f"2021-01-{day:02}{separator}{row}" for day, row in enumerate(rows, 1))]) + "\n"


def assert_values(variable, expected):
    np.testing.assert_array_equal(variable.values.ravel(), np.float32(expected))


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (table("date,flow", "<1.8", "2", "> 40", "≤ 1", "<-2"), {}, [0.9, 2, 40, 0.5, -2]),
        (table("date;flow", "<0,5", "2,5", separator=";"), {}, [0.25, 2.5]),
        (table("date,flow", "<1.8", "<1"), {"missing_values": {"flow": ["<1.8"]}}, [NAN, 0.5]),
    ],
)
def test_a_value_below_a_limit_is_half_of_it_and_one_above_is_the_limit(read, caplog, text, options, expected):
    assert_values(read(text, None, **options).flow, expected)
    assert "flow has censored values" in caplog.text


def test_a_trace_of_rain_is_none(read):
    assert_values(read(table("date,rain", "T", "2"), None).rain, [0, 2])


def test_codes_may_be_given_for_one_variable(read):
    text = table("date,Snow depth (cm),pressure", "998,998", "5,999", "dry,1000")
    ds = read(text, None, missing_values={"snow_depth": [998, 999, "dry"]})
    assert_values(ds["Snow depth"], [NAN, 5, NAN])
    assert_values(ds.pressure, [998, 999, 1000])


def test_each_column_of_a_buoy_has_its_own_nines(read):
    text = table(
        "#date WDIR WSPD PRES GTIME\n#yyyy-mm-dd degT m/s hPa hhmm",
        *("99 99.0 999.0 9999", "999 5.0 1000.0 9999", "350 99.0 9999.0 1200"),
        separator=" ",
    )
    ds = read(text, ["WDIR", "WSPD", "PRES"])
    assert_values(ds.to_array(), [99, NAN, 350, NAN, 5, NAN, 999, 1000, NAN])
    assert [ds[name].units for name in ds] == ["degT", "m s-1", "hPa"]
    for options in ({"legacy": True}, {"missing_values": {"WSPD": []}}):
        assert_values(read(text, ["WSPD"], **options).WSPD, [99, 5, 99])


def test_a_number_with_a_footnotes_mark_is_read_without_it(read, caplog):
    assert_values(read(table("date,flow", "1.5*", "2#", "3#"), None).flow, [1.5, 2, 3])
    assert "have a mark, as '1.5*' has" in caplog.text


def test_nines_that_could_be_true_are_kept(read):
    text = table("date,humidity,pressure,rain", "99,999,99", "99,999,99", "70,990,1")
    assert read(text, None).to_array().count() == 9
    assert read(table("date,cloud,ice", "99,99", "99,99", "10,0"), None).to_array().count() == 6


ISD = table(
    "DATE,WND,TMP",
    *('"010,5,N,0030,5","-0020,5"', '"999,9,C,0000,5","+9999,9"', '"200,1,N,9999,9","+0450,7"'),
)


def test_cells_of_tenths_and_flags_are_unpacked(read):
    ds = read(ISD, None)
    assert_values(ds.to_array(), [10, NAN, 200, 3, 0, NAN, -2, NAN, NAN])
    assert {name: ds[name].units for name in ds} == {"WND_DIR": "degree", "WND_SPEED": "m s-1", "TMP": "degC"}
    assert_values(read(table("date,SLP", '"1013,5"'), None).SLP, [1013.5])
    assert_values(read(ISD, ["TMP"], legacy=True).TMP, [-20.5, 9999.9, 450.7])
    with pytest.raises(UserError, match="a number and a flag"):
        read(ISD.replace("TMP", "flow"))


LEGEND = "TG = mean temperature (in 0.1 degrees Celsius)\n# RH : rain (in 0.1 mm) (-1 for <0.05 mm)\n\n"


def test_a_legend_gives_units_scales_and_the_code_for_a_trace(read):
    text = LEGEND + table("date,TG,RH", "-1,-1", "52,110")
    ds = read(text, None)
    assert_values(ds.to_array(), [-0.1, 5.2, 0, 11])
    assert (ds.TG.units, ds.RH.units, ds.RH.long_name) == ("degC", "mm", "rain")
    assert_values(read(text, None, legacy=True).RH, [-1, 110])
    assert_values(read(LEGEND + table("date,TG", "5.2", "6"), None).TG, [5.2, 6])


def test_a_preamble_gives_the_code_for_missing_the_units_and_the_place(read):
    preamble = (
        "# Missing values are -99.99\n# Latitude (DD): 47.25\n# Longitude: 14.5 W\n"
        "# Catchment area (km²): 1234.0\n# Unit of measure: m³/s\n"
    )
    ds = read(preamble + table("date,Value", "-99.99", "99.99"), None)
    assert_values(ds.Value, [NAN, 99.99])
    assert (ds.latitude, ds.longitude, ds.area, ds.area.units, ds.Value.units) == (47.25, -14.5, 1234, "km2", "m3 s-1")


def test_three_digits_after_every_point_are_decimals_unless_the_dates_are_continental(read, caplog):
    values = [f"1.{n:03}" for n in range(13)]
    assert_values(read(table("date;flow", *values, separator=";")).flow, values)
    assert_values(read(table("date;flow", *values, separator=";").replace(".", ",")).flow, values)
    assert "data.decimal" in caplog.text
    with pytest.raises(UserError, match=r"data\.decimal"):
        read("date;flow\n" + "".join(f"{day}.01.2021;{value}\n" for day, value in enumerate(values, 1)))


STRAY = "# Brücke\n" + table("date,flow,Höhe,temp (°C),rain,note", "1,2,3,4,trüb", "1,2,3,Lücke,", "1,2,3,4,")


def test_a_stray_byte_is_harmless_where_it_is_not_used(read):
    assert_values(read(STRAY.encode("cp1252")).flow, [1, 1, 1])


@pytest.mark.parametrize("names", [["Höhe"], ["temp"], ["rain"], None])
def test_a_stray_byte_that_is_used_names_the_key(read, names):
    with pytest.raises(UserError, match=r"is not utf-8 text\. Set data\.encoding"):
        read(STRAY.encode("cp1252"), names)
    assert read(STRAY.encode("cp1252"), names, encoding="cp1252").sizes["time"] == 3


def test_a_stray_byte_in_an_id_names_the_key(read):
    with pytest.raises(UserError, match=r"line 2.*data\.encoding"):
        read(table("date,site,flow", "Köln,1").encode("cp1252"))
