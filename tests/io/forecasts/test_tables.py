"""The same made-up forecasts in each shape of table."""

import numpy as np
import pandas as pd
import pytest

from hybridcast.core.errors import UserError
from tests.io.forecasts.archives import ISSUES, assert_same, forecasts, long_table, made_up, observed

ARCHIVE = made_up()
LONG = long_table(ARCHIVE)
SINGLE = LONG[LONG.member == 1].drop(columns="member")
FIRST = ARCHIVE.t2m.sel(member=1)


def written(table, path, **names):
    table.rename(columns=names).to_csv(path, index=False)
    return path


def by_column(table, column, header):
    """A column for each member or lead."""
    index = [name for name in table if name not in (column, "t2m")]
    return table.pivot(index=index, columns=column, values="t2m").rename(columns=header.format).reset_index()


@pytest.mark.parametrize(
    ("dropped", "names", "keys"),
    [
        ("valid", {"issue_time": "init", "hours": "fhr", "member": "number"}, {}),
        ("valid", {"issue_time": "Reference Time", "hours": "lead (h)", "member": "ens_member"}, {}),
        ("valid", {"issue_time": "date", "hours": "lead_hours"}, {}),  # The observations tell what the date is.
        ("valid", {"issue_time": "run_date", "hours": "step", "site": "station"}, {"lead_unit": "h"}),
        ("issue_time", {"valid": "target_date", "hours": "leadtime_hour", "member": "realization"}, {}),
        ("issue_time", {"valid": "date", "hours": "lead_hours"}, {}),
        ("hours", {"issue_time": "issued_at", "valid": "time"}, {}),
        ("hours", {"issue_time": "forecast_date", "valid": "datum"}, {}),
        ("valid", {"hours": "ech", "member": "k"}, {"lead_column": "ech", "lead_unit": "h", "member_column": "k"}),
    ],
)
def test_a_long_table_gives_its_forecasts_and_its_observations(tmp_path, dropped, names, keys):
    path = written(LONG.drop(columns=dropped).sample(frac=1, random_state=0), tmp_path / "a.csv", **names)
    archive = forecasts(path, **keys)
    assert list(archive) == ["t2m"]
    assert_same(archive.t2m, ARCHIVE.t2m)
    assert_same(observed(path, path, ["obs"], **keys).obs, ARCHIVE.obs)


@pytest.mark.parametrize("header", ["t2m_m{:02}", "t2m.{}", "member{}_t2m", "t2m_ens_{}", "T2M{} (degC)"])
def test_a_column_for_each_member(tmp_path, header):
    table = by_column(LONG.drop(columns="valid"), "member", header)
    archive = forecasts(written(table, tmp_path / "a.csv", hours="lead_hours"), targets=["t2m"])
    assert_same(archive.t2m, ARCHIVE.t2m)
    assert list(archive.member.values) == list("12345")


@pytest.mark.parametrize(
    ("header", "days", "keys"),
    [
        ("t2m_{}h", False, {}),
        ("t2m_f{:03}", False, {}),
        ("t2m_day{}", True, {}),
        ("t2m+{}d", True, {}),
        ("t2m_lead{}", True, {"lead_unit": "d"}),
        ("t2m_{}", False, {"lead_unit": "h"}),
    ],
)
@pytest.mark.parametrize("dated_by", ["issue_time", "valid"])
def test_a_column_for_each_lead(tmp_path, header, days, keys, dated_by):
    table = SINGLE[["site", dated_by, "hours", "t2m"]].assign(hours=SINGLE.hours // (24 if days else 1))
    archive = forecasts(written(by_column(table, "hours", header), tmp_path / "a.csv", valid="valid_date"), **keys)
    assert_same(archive.t2m.dropna("issue_time", how="all"), FIRST)


def test_observations_beside_a_column_for_each_lead_are_of_their_row_and_no_forecasts(tmp_path):
    table = by_column(SINGLE[["site", "valid", "obs", "hours", "t2m"]], "hours", "t2m_{}h")
    path = written(table, tmp_path / "a.csv", valid="valid_time", obs="t2m")
    assert_same(forecasts(path, path, ["t2m"]).t2m.dropna("issue_time", how="all"), FIRST)
    assert_same(observed(path, path, ["t2m"]).t2m, ARCHIVE.obs)


def test_a_column_that_names_the_variable_and_leads_as_text_in_parquet(tmp_path):
    rows = SINGLE.assign(lead=pd.to_timedelta(SINGLE.hours, unit="h"), wind=SINGLE.t2m + 1)
    rows.melt(["site", "issue_time", "lead"], ["t2m", "wind"]).to_parquet(tmp_path / "a.parquet")
    archive = forecasts(tmp_path / "a.parquet")
    assert_same(archive.t2m, FIRST)
    assert_same(archive.wind, FIRST + 1)


def test_the_hour_of_the_issue_may_have_its_own_column(tmp_path):
    path = written(SINGLE.drop(columns="valid").assign(cycle="12"), tmp_path / "a.csv", hours="fhour")
    assert (forecasts(path).issue_time.dt.hour == 12).all()


def test_a_file_for_each_run_is_dated_by_its_name_and_needs_no_site(tmp_path):
    for issue, rows in SINGLE[SINGLE.site == "Elbe"].groupby("issue_time"):
        written(rows[["valid", "t2m"]], tmp_path / f"icon_{issue:%Y%m%d}00.csv", valid="date")
    archive = forecasts(tmp_path)
    assert_same(archive.t2m, FIRST.sel(site=["Elbe"]).assign_coords(site=["icon"]))
    assert archive.attrs["unnamed_site"]


def test_a_file_for_each_site(tmp_path):
    for site, rows in SINGLE.groupby("site"):
        written(rows[["issue_time", "valid", "t2m"]], tmp_path / f"{site}.csv")
    assert_same(forecasts(tmp_path).t2m, FIRST)


@pytest.fixture
def one_lead(tmp_path):
    """Tomorrow's observation and two models' forecasts of it, in the row of the day of issue."""
    rows = SINGLE[SINGLE.hours == 24].assign(other=lambda rows: rows.t2m + 1)
    return written(rows[["site", "issue_time", "t2m", "other", "obs"]], tmp_path / "a.csv", issue_time="day", obs="y")


def test_keys_give_the_lead_the_meaning_of_the_date_and_named_members(one_lead):
    keys = {"lead": "1d", "dated_by": "issue", "names": {"y": ["t2m", "other"]}}
    archive = forecasts(one_lead, one_lead, ["y"], **keys)
    assert list(archive.member.values) == ["t2m", "other"]
    assert_same(archive.y.sel(member="t2m"), FIRST.isel(lead=[0]))
    assert_same(observed(one_lead, one_lead, ["y"], **keys).y, ARCHIVE.obs.isel(time=slice(14)))


def test_the_target_in_the_runs_own_file_is_never_its_forecast(one_lead):
    assert list(forecasts(one_lead, one_lead, ["y"], lead="1d", dated_by="issue")) == ["t2m", "other"]


def test_observations_under_any_name_are_told_by_their_repeating(tmp_path):
    path = written(SINGLE.drop(columns="hours"), tmp_path / "a.csv", obs="pegel")
    assert list(forecasts(path)) == ["t2m"]


def test_perfect_forecasts_in_a_file_of_their_own_are_kept_with_a_notice(tmp_path, caplog):
    path = written(SINGLE[["site", "issue_time", "valid", "obs"]], tmp_path / "a.csv", obs="rain")
    assert list(forecasts(path)) == ["rain"]
    assert "rain is the same at all leads" in caplog.text


def test_leads_in_months_have_their_own_lengths(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("init,lead_months,sst\n2021-01-01,1,1.5\n2021-01-01,2,2.5\n2021-02-01,1,3.5\n")
    held = forecasts(path).sst.to_series().dropna().reset_index()
    assert (held.issue_time + held.lead).dt.strftime("%m-%d").tolist() == ["02-01", "03-01", "03-01"]
    assert held.sst.tolist() == [1.5, 2.5, 3.5]


@pytest.mark.parametrize(
    ("columns", "names", "keys", "message"),
    [
        (["valid"], {"valid": "valid_time"}, {}, r"how far ahead.*data\.forecasts\.lead=1d"),
        (["valid"], {"valid": "date"}, {"lead": "24h"}, r"whether date is.*data\.forecasts\.dated_by=issue"),
        (["valid", "hours"], {"valid": "date", "hours": "lead_hours"}, {}, r"data\.forecasts\.dated_by=valid"),
        (["issue_time", "hours"], {"hours": "lead"}, {}, r"unit of lead \(24, 48, 72\).*lead_unit=h"),
        (["valid"], {}, {"lead": "24h"}, r"different forecasts of t2m for 007.*data\.forecasts\.site_column"),
        (["issue_time", "valid"], {}, {"names": {"y": "t2"}}, r"names\.y: the archive has no t2\. Did you mean t2m"),
        (["issue_time", "valid"], {}, {"site_column": "stn"}, r"data\.forecasts\.site_column is stn"),
        (["issue_time", "valid"], {}, {"lead": "24"}, r"data\.forecasts\.lead.*with its unit"),
    ],
)
def test_a_doubt_names_its_key(tmp_path, columns, names, keys, message):
    with pytest.raises(UserError, match=message):
        forecasts(written(SINGLE[["site", *columns, "t2m"]], tmp_path / "a.csv", **names), **keys)


def test_an_archive_as_plain_data_is_named_as_one(tmp_path, caplog):
    path = written(SINGLE.drop(columns="issue_time"), tmp_path / "a.csv", hours="lead_hours")
    with pytest.raises(UserError, match=r"is an archive of forecasts.*add data\.forecasts=.*such as obs"):
        observed(path, None, ["t2m"])
    assert_same(observed(path, None, ["obs"]).obs, ARCHIVE.obs)
    assert list(observed(path, None)) == ["obs"]
    assert "is an archive of forecasts" in caplog.text


def test_a_measurement_called_lead_makes_no_archive(tmp_path):
    table = pd.DataFrame({"date": pd.date_range("2021-01-01", periods=9), "lead": np.arange(9) % 3, "zinc": 0.5})
    assert list(observed(written(table, tmp_path / "a.csv"), None)) == ["lead", "zinc"]


def test_a_soils_horizons_are_no_leads(tmp_path):
    table = pd.DataFrame({"date": ISSUES.repeat(2), "horizon": ["A", "B"] * 14, "water": np.arange(28)})
    with pytest.raises(UserError, match=r"differ in horizon.*data\.site_column=horizon"):
        observed(written(table, tmp_path / "a.csv"), None)
