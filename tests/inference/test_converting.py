"""New data in other units, or in other spellings of the same ones."""

import numpy as np
import pytest
import xarray as xr

import hybridcast
from hybridcast.io.maps.tidy import tidy_maps
from hybridcast.io.sites.stations import tidy_sites
from tests import synthetic
from tests.running import MAPS, refusal, saved, succeed, train


def relabelled(data, name, units, scale=1, offset=0):
    return data.assign({name: (data[name] * scale + offset).assign_attrs(units=units)})


@pytest.mark.parametrize(
    ("name", "units", "scale", "offset"),
    [("msl", "100 Pa", 0.01, 0), ("msl", "hPa", 0.01, 0), ("t2m", "deg C", 1, -273.15)],
)
def test_maps_are_converted_with_a_notice(map_run, here, name, units, scale, offset):
    data = synthetic.maps(6)
    path = saved(relabelled(data, name, units, scale, offset), "other.nc")
    outcome = succeed(f"predict checkpoint={map_run} data.path={path} output=forecast.nc")
    forecast, expected = xr.load_dataset("forecast.nc")[name], hybridcast.load(map_run).predict(data)[name]
    np.testing.assert_allclose(forecast, expected, rtol=1e-5)
    assert forecast.units == data[name].units
    assert f"{name} is converted from {units} to {data[name].units}" in outcome.err


def test_sites_are_converted(simulation_run):
    model, data = hybridcast.load(simulation_run), synthetic.sites(30)
    xr.testing.assert_allclose(model.predict(relabelled(data, "rain", "mm/hr", 1 / 24)), model.predict(data), atol=1e-5)


def respelt(factors, random):
    """Write a product of (spellings of a word, power) in a style that is drawn at random."""
    superscripts = str.maketrans("-123", "⁻¹²³")

    def raised(spellings, power):
        styles = [f"{power}", f"^{power}", f"**{power}", str(power).translate(superscripts)]
        return random.choice(spellings) + ("" if power == 1 else random.choice(styles))

    times = random.choice([" ", "*", "·", "."])
    above = times.join(raised(*factor) for factor in factors if factor[1] > 0)
    below = [raised(spellings, -power) for spellings, power in factors if power < 0]
    styles = [times.join(raised(*factor) for factor in factors), "/".join([above, *below])]
    if below:
        styles += [f"{above}/({times.join(below)})", " per ".join([above, *below])]
    return str(random.choice(styles))


METRE, SECOND, DAY = ["m", "metre", "meters"], ["s", "sec", "second"], ["d", "day", "days"]
PASCAL = [[(["Pa", "pascal"], 1)], [(["N"], 1), (METRE, -2)], [(["kg"], 1), (METRE, -1), (SECOND, -2)]]
UNITS = {
    "W m-2": [[(["W", "watt"], 1), (METRE, -2)], [(["J", "joule"], 1), (METRE, -2), (SECOND, -1)]],
    "m3 s-1": [[(METRE, 3), (SECOND, -1)]],
    "kg m-2 s-1": [[(["kg", "kilogram"], 1), (METRE, -2), (SECOND, -1)]],
    "mm h-1": [[(["mm", "millimetre"], 1), (["h", "hr", "hour"], -1)]],
    "degC": [[(["degC", "deg C", "°C", "Celsius", "degrees_C"], 1)]],
}


@pytest.mark.parametrize("seed", range(4))
def test_an_equivalent_spelling_of_a_unit_changes_nothing(map_run, simulation_run, seed):
    random, maps, sites = np.random.default_rng(seed), synthetic.maps(6), synthetic.sites(30)
    for run, data, name, factors in (
        (map_run, maps, "msl", PASCAL[seed % 3]),
        (simulation_run, sites, "rain", [(["mm", "millimetre"], 1), (DAY, -1)]),
    ):
        model = hybridcast.load(run)
        xr.testing.assert_equal(model.predict(relabelled(data, name, respelt(factors, random))), model.predict(data))
    for units, products in UNITS.items():
        other = respelt(products[seed % len(products)], random)
        for tidy, data, name in ((tidy_maps, maps, "msl"), (tidy_sites, sites, "rain")):
            early, late = data.isel(time=slice(3)), data.isel(time=slice(3, None))
            joined = tidy([relabelled(early, name, units), relabelled(late, name, other)], [name])
            np.testing.assert_array_equal(joined[name], tidy([data], [name])[name])


def test_trainings_own_files_are_not_scored_in_other_units(here):
    data = synthetic.maps(60)
    train("run", saved(data, "data.nc"), MAPS, steps=0)
    saved(relabelled(data, "msl", "100 Pa", 0.01), "data.nc")
    assert "msl is in 100 Pa, and was in Pa" in refusal("evaluate checkpoint=run")
