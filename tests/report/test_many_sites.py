"""Paired comparisons across sites, published scores, and maps of sites."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hybridcast
from hybridcast.evaluation.error_series import error_series
from hybridcast.evaluation.paired import PairedTest
from hybridcast.report import page
from hybridcast.report.cartography import coastline, grid_around
from hybridcast.report.sections import AcrossSites, Flows, Opening
from tests import running, synthetic

IDS = [f"0{100 + number}" for number in range(12)]
TESTED = {"test_start": "2001-06-20", "test_end": "2001-07-19"}


def test_the_paired_test_agrees_with_scipy_and_with_a_worked_case():
    own, other = np.random.default_rng(0).normal([[0.72], [0.7]], 0.1, (2, 200))
    test = PairedTest.of(own, other)
    assert test.p == pytest.approx(stats.wilcoxon(own, other).pvalue)
    assert (test.lower, test.upper) == tuple(stats.quantile_test(own - other).confidence_interval(0.95))
    # Of the 2⁶ ways to sign six ranks, two give a sum of 1 or less. The tie is left out.
    worked = PairedTest.of(np.array([-0.1, 0.0, 0.2, 0.3, 0.4, 0.5, 0.6]), np.zeros(7))
    assert worked.p == pytest.approx(2 * 2 / 64)
    assert worked.cells() == ["0.300", "0.000", "71% of 7", "+0.300", "-0.100 to +0.600", "0.062"]
    assert PairedTest.of(np.ones(3), np.ones(3)).cells()[-2:] == ["–", "–"]


def test_a_model_that_wins_at_all_sites_but_the_middle_one_beats_the_baseline():
    _, datamodule = running.prepared(synthetic.sites(ids=IDS[:11]), horizon=1)
    index, windows = datamodule.store.index, datamodule.windows["train"]
    series, times, sites = error_series(index, windows), index.times[windows.future_rows], index.site_of[windows.first]
    errors = 2.0 ** sites[:, None, None] * np.random.default_rng(0).uniform(0.9, 1.1, (2, len(sites), 1, 1))
    errors[0] *= np.where(sites == 5, 1.1, 0.8)[:, None, None]
    series.add("weight", "model", times, sites, np.ones_like(errors[0]))
    for name, each in zip(("model", "trees"), errors, strict=True):
        series.add("rmse", name, times, sites, each**2)
    verdict = series.verdict()
    (comparison,) = verdict.comparisons
    own, other = comparison.errors["flow"]
    assert own > other
    assert comparison.overall == pytest.approx((0.2, 0.2, 0.2), abs=0.025)
    assert (comparison.claim, comparison.wins, comparison.lost, verdict.paired_sites) == ("beats", (10, 11), [], 11)


def test_a_map_of_sites_takes_the_short_way_across_the_date_line():
    grid = grid_around(np.array([-17.0, -19.0, -16.0]), np.array([177.5, -178.5, 179.0]))
    assert 176 < grid.east.min() < 177.5 < 181.5 < grid.east.max() < 183
    assert coastline(grid) is not None  # Fiji's


@pytest.fixture(scope="module")
def run(tmp_path_factory, isolated_environment):
    """A run on twelve made-up sites, of which one has no position."""
    folder = tmp_path_factory.mktemp("many_sites")
    north, east = np.r_[np.linspace(50, 55, 11), np.nan], np.linspace(-5, 9, 12)
    data = synthetic.sites(ids=IDS).assign_coords(lat=("site", north), lon=("site", east))
    running.train(folder / "run", running.saved(data, folder / "data.nc"), f"model=lstm {running.SIMULATION}", 2)
    return folder / "run"


def published(ids=IDS, model="theirs", nse=0.5, **columns):
    return pd.DataFrame({"model": model, "well": ids, "nse": nse, **columns})


def test_published_scores_are_paired_on_the_same_sites_and_period(run, here, monkeypatch):
    own = running.read_scores(run)["test", "model", "flow", :, 0, "nse"]
    stripped = [site.lstrip("0") for site in IDS[:8]]
    theirs = own[IDS[:8]].to_numpy() + np.array([0.1] * 6 + [-0.3] * 2)
    tables = [
        published([*stripped, "999"], "<b>theirs", [*theirs, 0.9], forcing="radar", **TESTED),
        published(model="<b>theirs", nse=0.25, test_start="1995", test_end="2010"),
    ]
    pd.concat(tables).to_csv("theirs.csv", index=False)
    monkeypatch.setattr(page, "SECTIONS", (Opening, AcrossSites, Flows))
    printed = running.succeed(f"evaluate checkpoint={run} data.published=theirs.csv report=true output=.").out
    assert f"<b>theirs (published) {np.median(theirs):.3f} 25% of 8 -0.100" in " ".join(printed.split())
    assert "another test period, 1995 to 2010, and so not compared: median NSE <b>theirs 0.250." in printed
    assert "Each of the 12 sites is compared by itself" in printed
    html = (here / "report.html").read_text(encoding="utf-8")
    assert all(
        words in html for words in ("&lt;b&gt;theirs (published)", "forcing: radar", "1 site without a position")
    )
    assert "could not be made" not in html
    kinds = ("sites_nse", "sites_kge", "sites_map", "sites_gain_map", "duration", "duration_ratio")
    assert {path.stem for path in here.glob("figures/*")} == {f"{kind}_flow" for kind in kinds}


def test_a_table_beside_the_data_is_found_and_a_faulty_one_is_only_a_notice(run, here):
    (here / "new").mkdir()
    running.saved(synthetic.sites(ids=IDS[:3]), "new/data.nc")
    line = f"evaluate checkpoint={run} data.path=new output=."
    assert "paired" not in running.succeed(line).out
    published().to_csv("new/published_nse.csv", index=False)
    assert "theirs (published)" in running.succeed(line).out
    published().drop(columns="nse").to_csv("new/published_nse.csv", index=False)
    assert "No published scores are shown" in running.succeed(line).err


@pytest.mark.parametrize(
    ("table", "hint"),
    [
        (None, "no such file"),
        (published().drop(columns="model"), "needs a column of sites, `model` and `nse`"),
        (published(["elm"]), "no score of flow at any of the sites"),
        (published(IDS * 2), "theirs has several rows for 0100"),
        (published(test_start="spring", test_end="2001"), "spring is no date"),
    ],
)
def test_a_faulty_table_that_is_named_is_refused_before_training(table, hint, here):
    if table is not None:
        table.to_csv("theirs.csv", index=False)
    with pytest.raises(hybridcast.UserError, match=rf"data\.published=.*{hint}"):
        running.prepared(synthetic.sites(ids=IDS[:2]), published="theirs.csv")
