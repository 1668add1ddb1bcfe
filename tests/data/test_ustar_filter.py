"""Leaving out calm periods at flux towers, with a threshold that is given or estimated."""

import numpy as np
import pandas as pd
import pytest

import hybridcast
from hybridcast.core.errors import UserError
from hybridcast.data.moving_point import Nights, estimate_threshold
from tests.towers import half_hours, saved_tower


def nights_of(table):
    dark = table[table["SW_IN"] < 10]
    return Nights(*dark[["NEE_PI", "USTAR", "TA"]].to_numpy().T, season=dark.index.to_numpy() // (48 * 90))


def read(folder, *words):
    return hybridcast.read(str(folder), "data=fluxnet_half_hourly", *words).nee


@pytest.mark.parametrize("threshold", [0.2, 0.3, 0.45])
def test_the_moving_point_test_finds_a_known_threshold(threshold):
    found = estimate_threshold(nights_of(half_hours(180, threshold=threshold)))
    assert found == pytest.approx(threshold, abs=0.05)


def test_no_threshold_comes_of_few_nights_or_of_turbulence_that_goes_with_temperature():
    assert estimate_threshold(nights_of(half_hours(20))) is None
    nights = nights_of(half_hours(60))
    assert estimate_threshold(nights._replace(temperature=20 * nights.ustar)) is None


def test_a_given_threshold_masks_calm_steps_the_step_after_them_and_those_without_a_ustar(tmp_path):
    table = half_hours(1).assign(USTAR=0.3)
    table.loc[[3, 4, 24, 47], "USTAR"], table.loc[10, "USTAR"] = 0.29, -9999
    nee = read(saved_tower(table, tmp_path), "data.ustar_threshold=0.3")
    assert np.flatnonzero(nee.isnull()).tolist() == [3, 4, 5, 10, 24, 25, 47]


def test_each_site_has_its_own_threshold_from_its_training_split_alone(tmp_path):
    def least_ustar(table, site):
        nee = read(saved_tower(table, tmp_path, site), "data.ustar_threshold=auto").sel(site=site)
        return table["USTAR"][nee.notnull().to_numpy()].min()

    table = half_hours(60)
    found = least_ustar(table, "XX-Abc")
    assert found == pytest.approx(0.3, abs=0.05)
    assert least_ustar(half_hours(60, threshold=0.15), "XX-Low") < 0.22
    table.loc[48 * 42 :, "NEE_PI"] += 1000 * table["USTAR"]
    assert least_ustar(table, "XX-Abc") == found


def test_the_estimate_finds_temperature_and_radiation_among_the_drivers(tmp_path):
    table = half_hours(60).rename(columns={"TA": "Tair", "SW_IN": "Rg", "NEE_PI": "NEE"})
    table = table[["NEE", "Tair", "Rg", "USTAR"]].assign(time=pd.date_range("2001", periods=len(table), freq="30min"))
    table.to_csv(path := tmp_path / "tower.csv", index=False)
    words = "data=series data.targets=[NEE] data.forcings=[Rg,Tair] data.ustar_threshold=auto data.gaps=true"
    kept = hybridcast.read(str(path), *words.split())["NEE"].notnull().to_numpy()[0]
    assert table["USTAR"][kept].min() == pytest.approx(0.3, abs=0.05)


def test_what_cannot_be_filtered_is_said(tmp_path, capsys):
    assert read(saved_tower(half_hours(2), tmp_path), "data.ustar_threshold=auto").notnull().all()
    assert "No u* threshold is found at XX-Abc" in capsys.readouterr().err
    saved_tower(half_hours(2).rename(columns={"USTAR": "friction"}), tmp_path)
    with pytest.raises(UserError, match=r"add data\.names\.ustar=NAME"):
        read(tmp_path, "data.ustar_threshold=0.3")
    assert read(tmp_path, "data.ustar_threshold=0.3", "data.names.ustar=friction").isnull().any()
    with pytest.raises(UserError, match="give auto, a friction velocity"):
        read(tmp_path, "data.ustar_threshold=-1")
