"""Several periods, blocks, folds of time and groups of sites."""

import re

import numpy as np
import pandas as pd
import pytest

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.domain import Site
from hybridcast.core.errors import UserError
from hybridcast.core.settings import parse
from hybridcast.core.time_axis import TimeAxis, to_seconds
from hybridcast.data.folds import SPLITS
from hybridcast.data.roles import Roles
from hybridcast.data.site_groups import join_neighbours
from hybridcast.data.splits import assign_splits, describe_periods, refit_segments, rows_of, windows_by_split
from hybridcast.data.store import Index
from hybridcast.data.windows import Forecast, Simulation
from tests import synthetic
from tests.running import SIMULATION, saved, succeed

DAYS = pd.date_range("2001-01-01", "2010-12-31")


def daily(sites=2):
    times = to_seconds(DAYS.to_numpy())[0]
    site_of, names = np.repeat(np.arange(sites), len(times)), tuple(map(str, range(sites)))
    axis, statics, present = TimeAxis("standard", 86_400), np.empty((sites, 0)), np.ones(len(site_of), bool)
    return Index(Roles(("flow",)), {}, axis, Site(), names, True, statics, np.tile(times, sites), site_of, present)


def settings(split, **data):
    return parse(DataSettings, {"source": "series", "history": 8, "horizon": 3, "split": split} | data, "data.")


def dates(**split):
    """Each split's dates at the first of two sites."""
    index = daily()
    segments = assign_splits(index, settings(split))
    return {name: DAYS[rows_of(index, segments, name)[: len(DAYS)]] for name in SPLITS}


def years(**split):
    return {name: sorted(set(each.year)) for name, each in dates(**split).items()}


def sites_of(segments, split):
    return {each.site for each in segments if each.split == split}


def test_a_split_takes_several_periods_and_two_bare_years_are_still_a_range():
    found = years(val=[2001, 2002], test=[[2004], [2008, 2009]])
    assert found == {"train": [2003, 2005, 2006, 2007, 2010], "val": [2001, 2002], "test": [2004, 2008, 2009]}
    assert settings({"val": [2001, 2002]}).model_dump(mode="json")["split"]["val"] == ["2001", "2002"]


def test_periods_are_named_or_counted():
    index = daily()
    segments = assign_splits(index, settings({"test": [[2004], [2008, 2009]], "block": "1month"}))
    test, val = (describe_periods(index, rows_of(index, segments, split)) for split in ("test", "val"))
    assert test == "2004-01-01 to 2004-12-31 and 2008-01-01 to 2009-12-31"
    assert val == "12 periods within 2001-07-01 to 2010-12-31"


def test_blocks_are_dealt_in_rounds_that_end_with_the_record():
    assert years(block="1year") == {"train": [2001, *range(2004, 2009)], "val": [2002, 2009], "test": [2003, 2010]}


def test_each_year_is_left_out_in_its_turn_and_validation_comes_just_before():
    for fold in range(10):
        assert years(block="1year", folds=10, fold=fold)["test"] == [2001 + fold]
    assert years(block="1year", folds=10, fold=5)["val"] == [2004, 2005]


def test_blocks_count_from_the_earliest_date_so_years_may_be_water_years():
    test = dates(train=["2001-10", "2010-09"], block="1year", folds=9, fold=2)["test"]
    assert list(test) == list(pd.date_range("2003-10-01", "2004-09-30"))


def test_folds_of_months_do_not_hide_a_season_from_training():
    for fold in range(4):
        assert len(set(dates(block="1month", folds=4, fold=fold)["train"].month)) == 12


@pytest.mark.parametrize(
    "split", [{"by": "time"}, {"block": "45D"}, {"block": "1year"}, {"block": "6months", "val": 2005}]
)
@pytest.mark.parametrize("window", [Forecast(20, 7), Simulation(30, 12)])
def test_folds_of_time_test_each_step_once_and_no_window_sees_what_is_held_out_from_it(split, window):
    index, tested = daily(), 0
    for fold in range(3):
        segments = assign_splits(index, settings(split | {"folds": 3, "fold": fold}))
        rows = {name: rows_of(index, segments, name) for name in SPLITS}
        assert (sum(rows.values()) == 1).all()
        tested += rows["test"]
        for name, windows in windows_by_split(index, segments, window, window.future, None).items():
            assert rows[name][windows.scored_rows(len(index.times))].all()
            seen = windows.rows[windows.rows < windows.end[:, None]]
            assert not any(rows[later][seen].any() for later in SPLITS[SPLITS.index(name) + 1 :])
    assert (tested == (~rows["val"] if "val" in split else 1)).all()


@pytest.mark.parametrize(("count", "folds"), [(3, None), (4, 2), (5, 5), (10, 2), (11, 3), (40, None), (97, 12)])
def test_single_sites_are_dealt_as_in_the_first_release(count, folds):
    order = np.random.RandomState(0).permutation(count)
    for fold in range(folds or 1):
        test = order[fold :: folds or min(count, 7)]
        rest = [site for site in np.roll(order, -fold) if site not in test]
        segments = assign_splits(daily(count), settings({"by": "site", "folds": folds, "fold": fold}))
        assert sites_of(segments, "test") == set(map(str, test))
        assert sites_of(segments, "val") == set(map(str, rest[: max(1, round(0.15 * count))]))


UNGAUGED = {"folds": 3, "train": [2001, 2004], "val": [2001, 2004], "test": [2005, 2008]}


def test_folds_of_sites_keep_to_their_periods():
    index = daily(9)
    segments = assign_splits(index, settings(UNGAUGED))
    found = {split: describe_periods(index, rows_of(index, segments, split)) for split in ("train", "test")}
    assert found == {"train": "2001-01-01 to 2004-12-31", "test": "2005-01-01 to 2008-12-31"}
    assert sites_of(segments, "train").isdisjoint(sites_of(segments, "test"))


def test_a_refit_takes_every_site_on_the_dates_of_any_split():
    index, data = daily(9), settings(UNGAUGED)
    segments, wanted = assign_splits(index, data), np.tile(DAYS.year <= 2008, 9)
    whole, partly = (rows_of(index, refit_segments(index, segments, data.split, keeps), "train") for keeps in (0, 1))
    assert (whole == wanted).all()
    assert (partly == wanted & ~rows_of(index, segments, "val")).all()


def test_neighbours_chain_across_the_date_line_and_join_their_groups():
    # On the equator, 0.4° is 44.5 km.
    east = np.array([179.8, 10, -179.4, -179.8, 20, 30])
    assert list(join_neighbours(np.arange(6), np.zeros(6), east, 45)) == [0, 1, 0, 0, 2, 3]
    assert list(join_neighbours(np.arange(6), np.zeros(6), east, 44)) == [0, 1, 2, 3, 4, 5]
    assert list(join_neighbours(np.array([0, 1, 2, 3, 4, 2]), np.zeros(6), east, 45)) == [0, 1, 0, 0, 2, 0]


@pytest.fixture
def towers(here):
    """Twelve sites in four biomes, and in six places of two."""
    ids = list(map(str, range(12)))
    table = {"site": ids, "IGBP": ["ENF", "GRA", "CRO", "WET"] * 3, "lat": np.arange(12) // 2, "lon": 8.0}
    pd.DataFrame(table | {"zone": [1, 2, 3] * 4, "soil": [None, *["clay"] * 11]}).to_csv("sites.csv", index=False)
    return {"path": str(saved(synthetic.sites(60, ids=ids), here / "data.nc")), "attributes": "sites.csv"}


@pytest.mark.parametrize(
    ("split", "group_of"),
    [
        ({"group": "igbp"}, lambda site: site % 4),
        ({"group": "zone"}, lambda site: site % 3),
        ({"group": "rate"}, lambda site: site),
        ({"distance_km": 50}, lambda site: site // 2),
    ],
)
def test_groups_stay_whole_and_each_is_tested_once(towers, split, group_of):
    tested = []
    for fold in range(3):
        segments = assign_splits(daily(12), settings(split | {"folds": 3, "fold": fold}, **towers))
        groups = [group for name in SPLITS for group in {group_of(int(site)) for site in sites_of(segments, name)}]
        assert len(groups) == len(set(groups))
        tested += map(int, sites_of(segments, "test"))
    assert sorted(tested) == list(range(12))


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ({"test": [2003, 2005, 2007]}, "several periods, such as"),
        ({"test": [[2003], [2030]]}, "[2030,2030] of data.split.test holds no steps"),
        ({"val": [[2003], [2005]], "test": 2005}, "data.split.val=[[2003,2003],[2005,2005]] and data.split.test"),
        ({"block": "1year", "folds": 11}, "10 blocks of data.split.block=1year"),
        ({"block": "20years"}, "Use shorter blocks"),
        ({"block": "0years"}, "data.split.block=0years"),
        ({"block": "fortnight"}, "data.split.block=fortnight"),
        ({"block": "1year", "group": "zone"}, "block divides time"),
        ({"by": "time", "distance_km": 5}, "can't go with by=time"),
        ({"by": "time", "folds": 3, "test": 2005}, "data.split.test=null"),
        ({"fold": "all"}, "data.split.folds=5"),
        ({"fold": -1, "folds": 2}, "data.split.fold=-1: give the number of a fold"),
        ({"group": "zone", "folds": 4}, "The sites form 3 groups"),
        ({"distance_km": 200}, "The sites form 1 group,"),
        ({"group": "biome"}, "data.split.group needs each site's biome"),
        ({"group": "soil"}, "there is none for 0"),
        ({"group": "rain"}, "rain varies in time"),
    ],
)
def test_a_mistake_names_its_key(towers, split, message):
    with pytest.raises(UserError, match=re.escape(message)):
        assign_splits(daily(12), settings(split, **towers))


def test_inspect_describes_the_periods_and_the_fold(towers):
    line = f"inspect {SIMULATION} data.path=data.nc data.attributes=sites.csv"
    out = succeed(line, "data.split.test=[[2001-01-20,2001-01-29],[2001-02-20,2001-03-01]]", "data.split.by=site").out
    assert "2001-01-20 to 2001-01-29 and 2001-02-20 to 2001-03-01" in out
    out = succeed(f"{line} data.split.group=igbp data.split.folds=4 data.split.fold=all").out
    assert "There are 4 folds of sites. Sites with the same igbp stay together. Here fold 0 is tested." in out
