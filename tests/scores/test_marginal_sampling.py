"""Marginal distribution sampling: worked examples, and the values that FLUXNET2015 published."""

import numpy as np
import pytest
import xarray as xr

from hybridcast.tasks.baselines.marginal_sampling import Driver, fill_gaps

DAY = 48


def record(days, measured):
    values = np.full(days * DAY, np.nan)
    values[list(measured)] = list(measured.values())
    return values


def filled_at(step, filled):
    return [each[step] for each in filled]


def test_a_gap_gets_the_mean_and_deviation_of_similar_weather_within_a_week():
    gap = 10 * DAY
    target = record(20, {gap - 100: 1e6 + 1, gap + 200: 1e6 + 3, gap + 5: 50, gap + 7 * DAY: 70})
    temperature = np.zeros(len(target))
    temperature[gap + 5] = 2.5
    filled = fill_gaps(target, [Driver.temperature(temperature)], DAY)
    assert filled_at(gap, filled) == pytest.approx([1e6 + 2, np.sqrt(2), 1], abs=1e-4)
    assert filled_at(gap + 5, filled) == [50, 0, 0]


@pytest.mark.parametrize(("days_away", "quality"), [(6, 1), (13, 2), (27, 2), (29, 3), (76, 3), (120, 3)])
def test_the_quality_falls_with_the_distance_of_the_values(days_away, quality):
    target = record(130, {days_away * DAY: 1, days_away * DAY + 1: 3})
    filled = fill_gaps(target, [Driver.temperature(np.zeros(len(target)))], DAY)
    assert filled_at(0, filled) == pytest.approx([2, np.sqrt(2), quality])


def test_radiation_alone_serves_where_the_other_drivers_are_missing_and_keeps_dusk_from_night():
    target = record(2, {10: 1, 11: 3, 12: 50})
    radiation, temperature = np.zeros(len(target)), np.full(len(target), np.nan)
    radiation[[12, 31]] = 30, 45
    filled = fill_gaps(target, [Driver.radiation(radiation), Driver.temperature(temperature)], DAY)
    assert filled.values[30] == pytest.approx(2)
    radiation[[10, 11]] = 5
    assert fill_gaps(target, [Driver.radiation(radiation)], DAY).values[31] == pytest.approx(18)


@pytest.mark.parametrize(
    ("steps_per_day", "neighbours"), [(48, [-2, -1, 1, 2]), (24, [-1, 1]), (8, [-8, 8]), (1 / 30, [-1, 1])]
)
def test_without_drivers_a_gap_gets_the_mean_diurnal_course(steps_per_day, neighbours):
    target = np.random.default_rng(0).normal(size=200)
    target[100] = np.nan
    assert fill_gaps(target, [], steps_per_day).values[100] == pytest.approx(target[100 + np.array(neighbours)].mean())


def test_gaps_stay_where_they_are_not_wanted_or_nothing_was_measured():
    target = record(2, {0: 1, 1: 3})
    wanted = np.arange(len(target)) == 2
    assert np.flatnonzero(np.isfinite(fill_gaps(target, [], DAY, wanted).values)).tolist() == [0, 1, 2]
    assert np.isnan(fill_gaps(record(2, {}), [Driver.temperature(np.zeros(2 * DAY))], DAY)).all()


@pytest.mark.parametrize("site", ["AU-How", "DE-Tha", "US-Ton"])
def test_the_fills_and_flags_are_those_of_fluxnet2015(real_data, site):
    with xr.open_dataset(real_data / "fluxnet_towers" / "half_hourly.nc") as towers:
        tower = towers.sel(site=site).load()
    nee, sw_in, ta, vpd = (tower[name].where(tower[f"{name}_qc"] == 0).values for name in ("nee", "sw_in", "ta", "vpd"))
    filled = fill_gaps(nee, [Driver.radiation(sw_in), Driver.temperature(ta), Driver.vapour_pressure_deficit(vpd)], DAY)
    gaps = np.isnan(nee)
    # The file is rounded to 0.01. At the ends of its four years, FLUXNET could also draw on the years beyond them.
    assert np.mean(np.abs(filled.values - tower.nee.values)[gaps] < 0.011) > 0.97
    assert np.mean((filled.quality == tower.nee_qc.values)[gaps]) > 0.998
