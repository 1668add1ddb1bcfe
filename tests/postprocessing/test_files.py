"""Made-up tables as users have them, beside the clean one."""

import numpy as np
import pandas as pd
import pytest

import hybridcast
from hybridcast.core.errors import UserError
from hybridcast.training.preparation import make_datamodule
from tests.postprocessing import made_up
from tests.running import saved, succeed

DAYS, SITES = pd.date_range("2021-01-01", periods=60), ["007", "012", "100"]
ONE_LEAD = "data.forecasts.lead=1d data.forecasts.dated_by=valid"


@pytest.fixture
def table(here):
    """Each station's observations, beside a forecast that is 1 too warm."""
    table = pd.MultiIndex.from_product([SITES, DAYS], names=["station", "date"]).to_frame(index=False)
    temperature = np.random.default_rng(0).normal(10, 3, len(table)).round(2)
    table.assign(temp=temperature).to_csv("observed.csv", index=False)
    return table.assign(temp=temperature, temp_fc=temperature + 1)


def read(archive, keys=ONE_LEAD, observed="observed.csv"):
    archive.to_csv("archive.csv", index=False)
    line = f"model=mlp data=series data.path={observed} data.forecasts=archive.csv data.targets=[temp] data.history=2"
    return make_datamodule(hybridcast.compose(*line.split(), *keys.split()))


def errors_by_site(datamodule):
    store = datamodule.store
    valid = store.index.times[:, None]
    errors = store.forecasts.read("temp", store.index.site_of, valid - 86400, valid).ravel() - store.values[:, 0]
    return pd.Series(errors).groupby(store.index.site_of).mean().tolist()


@pytest.mark.parametrize(
    ("leads", "keys", "horizon"),
    [((1, 2, 3), "", 3), ((2,), "", 2), ((1, 2, 3), "data.forecasts.delay=1d", 2), ((1, 2, 3), "data.horizon=1", 1)],
)
def test_the_horizon_is_as_far_as_the_archive_reaches(table, leads, keys, horizon):
    runs = table.drop(columns="temp").rename(columns={"date": "valid"})
    runs = pd.concat(runs.assign(lead_days=lead, temp_fc=runs.temp_fc + lead) for lead in leads)
    datamodule = read(runs, keys)
    assert datamodule.info.window.horizon == datamodule.settings.data.horizon == horizon


def test_a_site_that_the_archive_lacks_leaves_the_others_their_forecasts(table):
    errors = errors_by_site(read(table[table.station != "100"].drop(columns="temp")))
    assert errors == pytest.approx([1, 1, np.nan], nan_ok=True)


def test_ids_without_their_zeros_and_a_forecast_without_a_name_are_matched(table):
    archive = table.drop(columns="temp").astype({"station": int}).rename(columns={"temp_fc": "forecast"})
    assert errors_by_site(read(archive)) == pytest.approx([1, 1, 1])


def test_columns_that_look_like_the_observations_are_no_predictors_unless_named(table, caplog):
    table = table.assign(humidity=-table.temp, wind_fc=table.temp % 1, height=table.station.astype(int) * 3.0)
    assert list(read(table, observed="archive.csv").info.forecasts) == ["temp", "wind_fc", "height"]
    assert "file: humidity. They are left out" in caplog.text
    named = read(table, f"{ONE_LEAD} data.forecasts.predictors=[humidity]", "archive.csv")
    assert list(named.info.forecasts) == ["temp", "humidity"]
    by_issue = read(table, f"{ONE_LEAD} data.forecasts.dated_by=issue", "archive.csv")
    assert "humidity" in by_issue.info.forecasts
    assert "file: humidity. They serve as predictors" in caplog.text


def test_a_copy_of_the_observations_is_refused_whatever_its_name(table):
    with pytest.raises(UserError, match=r"gauge equals the observations of temp.*data\.forecasts\.predictors"):
        read(table.rename(columns={"temp": "gauge"}))


def test_kelvins_beside_degrees_get_a_notice_until_both_are_stated(table, caplog):
    kelvins = table.drop(columns="temp").assign(temp_fc=table.temp_fc + 273.15)
    stated = read(kelvins, f"{ONE_LEAD} data.forecasts.units.temp_fc=K data.units.temp=degC")
    assert errors_by_site(stated) == pytest.approx([1, 1, 1], abs=1e-3)
    assert "data.forecasts.units" not in caplog.text
    read(kelvins)
    assert "data.forecasts.units" in caplog.text


def test_a_morning_s_file_in_other_units_and_with_fewer_members_gets_notices(station_run, here):
    data = made_up.stations(30, members=3)
    saved(data.assign(t2m_ens=(data["t2m_ens"] + 273.15).drop_attrs(deep=False)), "new.nc")
    notices = succeed(f"predict checkpoint={station_run} data.path=new.nc output=f.nc").err
    assert "The forecasts of t2m_obs lie from 2" in notices
    assert "The forecasts of rain_obs" not in notices
    assert "has 3 members of t2m_obs, and training had 5" in notices


def test_the_forecasts_of_one_site_for_another_get_a_notice(table, caplog):
    table[table.station == "007"].drop(columns="temp_fc").to_csv("observed.csv", index=False)
    read(table[table.station == "012"].drop(columns="temp"))
    assert "The forecasts for 012 are taken for those of 007" in caplog.text
