"""A run that fills gaps, from training to the filled record."""

import numpy as np
import pandas as pd
import pytest

import hybridcast
from tests.gaps import made_up
from tests.running import read_scores, refusal, saved, succeed, train


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gaps")
    path = saved(made_up.rivers(), folder / "rivers.nc")
    with pytest.MonkeyPatch.context() as patch:  # These two save seconds.
        patch.setattr("hybridcast.report.sections.base.MAX_DRAWN", 1)
        patch.setattr("hybridcast.tasks.gaps.trees.FEW_STEPS", 600)
        train(folder / "run", path, f"model=encoder {made_up.ROLES} model.copies=1 rivals=[trees] report=true", 20)
    return folder / "run"


@pytest.fixture(scope="module")
def filled(run):
    return hybridcast.load(run).predict(made_up.rivers()).transpose("site", ...)


def test_scores_are_by_length_and_pooled_and_the_model_beats_the_plain_baselines(run):
    scores = read_scores(run)["test"]
    rmse = scores.xs(("flow", "", "rmse"), level=["variable", "site", "metric"]).unstack()
    assert list(rmse.columns) == [0, 1, 7, 30]
    assert rmse.loc["model", 0] < 0.5 * rmse.loc[["mds", "linear_interpolation"], 0].min()
    assert rmse.loc["trees", 0] < rmse.loc["linear_interpolation", 0]
    assert 0.8 < scores["model", "flow", "", 0, "coverage"] < 0.98
    assert scores["model", "flow", "", 1, "sum_coverage"] > 0.75


def test_the_report_has_the_gaps_and_says_what_mds_did_without_radiation(run):
    page = (run / "report.html").read_text(encoding="utf-8")
    assert "Gap-filling of flow and head" in page
    assert "compares steps by rain, tmean" in page
    assert "could not be made" not in page
    assert (run / "figures" / "gaps_flow.png").exists()


def test_measured_values_are_untouched_and_every_gap_is_filled_and_flagged(filled):
    given, whole = made_up.rivers(), made_up.whole_rivers()
    for name in given:
        measured = given[name].notnull().to_numpy()
        np.testing.assert_array_equal(filled[name].to_numpy()[measured], given[name].to_numpy()[measured])
        np.testing.assert_array_equal(filled[f"{name}_flag"], ~measured)
        assert filled[name].notnull().all()
    for name in ("flow", "head"):
        np.testing.assert_array_equal(filled[f"{name}_std"] > 0, given[name].isnull())
        assert ((filled[f"{name}_lower"] <= filled[name]) & (filled[name] <= filled[f"{name}_upper"])).all()
    np.testing.assert_allclose(filled["flow"][0, 200:225], whole["flow"][0, 200:225], atol=1)
    np.testing.assert_allclose(filled["head"][0, 100:1000], whole["head"][0, 100:1000], atol=0.5)


def test_yearly_sums_add_up_the_filled_record_and_a_head_has_only_a_mean(filled):
    by_year = filled[["flow", "head"]].astype(float).groupby("time.year")
    np.testing.assert_allclose(filled["flow_sum"], by_year.sum()["flow"].T, rtol=1e-6)
    np.testing.assert_allclose(filled["head_mean"], by_year.mean()["head"].T, rtol=1e-6)
    assert filled["flow_sum"].attrs["units"] == "mm"
    assert "head_sum" not in filled
    assert filled["share_of_year"][0].to_numpy() == pytest.approx([1, 1, 1, 1 / 366])
    reach = (filled["flow_sum_upper"] - filled["flow_sum"]).sel(year=2001)
    independent = 1.645 * np.sqrt((filled["flow_std"][0, :365] ** 2).sum())
    assert reach[0] > independent
    assert reach[1] == 0  # That year has no gap.


def test_a_short_excerpt_is_filled_as_the_whole_record_is_and_a_site_far_from_training_by_its_own_level(run, filled):
    excerpt = made_up.rivers().isel(site=[0], time=slice(650))  # It holds all that the windows of day 200 see.
    again = hybridcast.load(run).predict(excerpt)["flow"][200:225, 0]
    np.testing.assert_allclose(again, filled["flow"][0, 200:225], atol=0.01)
    raised = hybridcast.load(run).predict(excerpt.assign(flow=excerpt["flow"] + 50))["flow"][200:225, 0]
    np.testing.assert_allclose(raised, again + 50, atol=1)


def test_a_stream_that_is_nearly_always_dry_has_no_negative_flow_and_no_false_certainty(run, caplog):
    dry = made_up.rivers().isel(site=[0], time=slice(365)).assign_coords(site=["wadi"])
    dry["flow"][0, 5:200] = dry["flow"][0, 225:] = 0
    dry["flow"][0, 199] = 3
    dry["head"][0, 3:] = np.nan
    filled = hybridcast.load(run).predict(dry)
    assert filled["flow_lower"].min() == 0
    assert 0.01 < filled["flow_std"][200, 0] < 10
    assert 3 <= filled["flow_sum_lower"].item() <= filled["flow_sum"].item() < 75
    assert "head has under 20 measured values at wadi" in caplog.text


def test_a_table_with_rows_left_out_gets_them_back_and_a_table_of_years(run, here):
    table = made_up.rivers().to_dataframe().reset_index()
    table.drop(range(40, 50)).to_csv("new.csv", index=False)
    assert "flow_sum [mm]" in succeed(f"predict checkpoint={run} data.path=new.csv output=out.csv").out
    written = pd.read_csv("out.csv", dtype={"site": str})
    assert len(written) == len(table)
    assert (written.loc[40:49, ["flow_flag", "head_flag", "rain_flag"]] == 1).all(axis=None)
    assert pd.read_csv("out_yearly.csv").shape[0] == 8


def test_evaluate_repeats_the_runs_scores(run):
    scores, stored = hybridcast.load(run).evaluate()["rmse"], read_scores(run)["test"]
    for forecast in ("model", "trees", "mds"):
        again = scores.sel(forecast=forecast, variable="head", site="", lead=7)
        assert again == pytest.approx(stored[forecast, "head", "", 7, "rmse"], rel=1e-5)


def test_inspect_leads_to_a_command_that_fills_gaps(run):
    path = run.parent / "rivers.nc"
    assert "add data.gaps=true" in succeed(f"inspect data.path={path}").out
    assert "hybridcast train model=encoder" in succeed(f"inspect data.path={path} data.gaps=true").out


def test_inspect_takes_the_complete_variables_as_drivers(here):
    whole = made_up.whole_rivers()
    saved(whole.assign(flow=made_up.rivers()["flow"])[["flow", "rain"]], "rivers.nc")
    assert "'data.targets=[flow]' 'data.forcings=[rain]'" in succeed("inspect rivers.nc data.gaps=true").out


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("model=trees", "Give model=encoder"),
        ("model=encoder data.horizon=3", "Set data.horizon=0"),
        ("model=encoder data.split.folds=3", "has no folds"),
        ("model=encoder data.gaps=[400d]", "no room"),
    ],
)
def test_what_does_not_go_with_gaps_is_refused(run, here, words, advice):
    assert advice in refusal(f"train {made_up.ROLES} data.path={run.parent / 'rivers.nc'} {words}")
