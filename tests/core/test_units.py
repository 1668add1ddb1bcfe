"""Reading units. The expected sizes follow from the units' definitions."""

import subprocess
import sys

import pytest

from hybridcast.core.units import conversion, is_unit, rescaling, same_units, size_in, spell_units

SPELLINGS = [
    ["Pa", "pascal", "pa", "N m-2", "N/m²", "0.01 hPa", "kg/(m s2)"],
    ["hPa", "100 Pa", "100Pa", "mb", "mbar", "Millibars", "10^2 Pa", "10² Pa", "1e2 Pa", "0.1 kPa"],
    ["K", "kelvin", "degK", "deg K", "degrees_K", "°K"],
    ["degC", "C", "°C", "℃", "ºC", "deg C", "deg_C", "degrees Celsius", "degree_Celsius", "Celsius"],
    ["0.1 degC", "0.1 °C"],
    ["degF", "F", "°F", "degrees F"],
    ["m", "metres", "gpm", "m of water equivalent"],
    ["mm", "millimeters", "1e-3 m", "10-3 m", "10**-3 m", "L m-2"],
    ["0.1 mm"],
    ["m2 s-2", "m**2 s**-2", "m2s-2", "J/kg", "(m/s)^2"],
    ["m s-1", "m/s", "ms-1", "m s**-1", "m.s-1", "m·s⁻¹", "m s^(-1)", "meters per second"],
    ["kHz"],
    ["s-1", "1/s", "/s", "Hz"],
    ["W m-2", "W/m²", "W/m^2", "Wm-2", "wm-2", "W m^{-2}", "J/m2/s", "[W/m2]"],
    ["m3 s-1", "m³/s", "cms", "cumecs"],
    ["ft3 s-1", "cfs"],
    ["kg m-2 s-1", "kg/(m2 s)", "kg/m2/s", "kg/m2 s", "kgm-2s-1"],
    ["mm h-1", "mm/hr", "mm/hour", "24 mm/d", "mm 1/h"],
    ["mm/6h", "mm/(6 h)", "4 mm day-1"],
    ["umol m-2 s-1", "µmol/m²/s", "umolCO2 m-2 s-1", "µmol CO2 m-2 s-1", "umolm-2s-1"],
    ["g m-2 day-1", "gC m-2 d-1", "g C/m2/day"],
    ["g CO2 m-2 day-1"],
    ["1", "(0 - 1)", "~", "-", "fraction", "dimensionless"],
    ["%", "percent", "Per cent"],
    ["1e-3", "0.001", "g/kg"],
    ["psu", "PSU"],
    ["degree", "degrees_north", "°"],
    ["NTU day-1", "NTU/d"],
    ["dB"],
]


def test_spellings_of_a_unit_are_the_same_and_no_others_are():
    listed = [(spelling, group[0]) for group in SPELLINGS for spelling in group]
    wrong = [(a, b) for a, one in listed for b, other in listed if same_units(a, b) != (one == other)]
    assert not wrong


@pytest.mark.parametrize(
    ("given", "wanted", "value", "expected"),
    [
        ("100 Pa", "Pa", 1013, 101_300),
        ("K", "deg C", 300, 26.85),
        ("degF", "K", 32, 273.15),
        ("0.1 degC", "K", 215, 294.65),
        ("degC day-1", "K h-1", 24, 1),
        ("%", "(0 - 1)", 40, 0.4),
        ("cfs", "m³/s", 1, 0.3048**3),
        ("mm/yr", "mm day-1", 365.25, 1),
        ("knots", "ms-1", 3600, 1852),
        ("ppmv", "mol mol-1", 400, 4e-4),
    ],
)
def test_values_are_converted(given, wanted, value, expected):
    found = rescaling(given, wanted)
    assert value * found.scale + found.offset == pytest.approx(expected)


@pytest.mark.parametrize(
    "pair",
    [
        ("C", "A s"),
        ("mb", "m2"),
        ("ms-1", "Hz"),
        ("gpm", "m2 s-2"),
        ("degree", "%"),
        ("dB", "1"),
        ("psu", "1e-3"),
        ("umol mol-1", "kg kg-1"),
        ("m3 m-3", "kg kg-1"),
        ("days since 2000", "days since 2001"),
        ("1-5", "1"),
        ("", "1"),
    ],
)
def test_other_quantities_are_not_converted(pair):
    assert rescaling(*pair) is None
    assert conversion(*pair, 3600) is None


def test_totals_and_substances_are_converted():
    assert conversion("kg m-2 s-1", "mm day-1", 3600, "water").scale == pytest.approx(86_400)
    assert conversion("kg m-2 s-1", "mm day-1", 3600) is None
    assert conversion("umol m-2 s-1", "g m-2 day-1", 1800, "carbon").scale == pytest.approx(12.011e-6 * 86_400)
    energy = conversion("J m**-2", "W/m²", 3600)
    assert (energy.scale, energy.per_step) == (pytest.approx(1 / 3600), True)


@pytest.mark.parametrize(
    "text",
    [
        "9**9**9**9",
        "km^999999",
        "1e999 m",
        "0 m",
        "m/0",
        "(" * 40 + "m",
        ")m(",
        "m " * 10**5,
        "nan",
        "mdegC",
        "٣ m",
        "\0",
    ],
    ids=lambda text: repr(text[:12]),
)
def test_nonsense_is_only_itself(text):
    assert same_units(text, text)
    assert conversion(text, "m", 60, "water") is None
    assert not is_unit(text)


def test_coordinates_units_are_read_in_any_case():
    assert [size_in("hPa", each) for each in ("PA", "100 Pa", "MB", "m", None)] == pytest.approx(
        [0.01, 1, 1, None, None]
    )
    assert [size_in("s", each) for each in ("HOURS", "hrs", "D", "6 h")] == [3600, 3600, 86_400, 21_600]


def test_names_in_a_header_are_not_taken_for_units():
    assert not any(map(is_unit, ["y", "days", "10 cm", "100", "count", "T2", "d2m", "pa", "fraction"]))
    assert spell_units("(kg/(m2 s))") == "kg m-2 s-1"


def test_equal_spellings_load_no_library():
    code = "import sys, hybridcast.core.units as u; assert u.same_units('W/m²', 'W m-2'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pint", "torch"} & set(loaded)
