import numpy as np
import pandas as pd
import pytest

from hybridcast.core.errors import UserError
from hybridcast.core.split_settings import SplitSettings
from hybridcast.data.tables.splits import divide
from hybridcast.io.tables.reader import as_table
from hybridcast.io.tables.samples import Part, SampleTable
from hybridcast.io.tables.table import ReadOptions

ROWS = 600


def survey(width):
    """Rows in threes that share a farm, in a square of so many degrees across the date line."""
    north, east = np.random.default_rng(0).uniform(-width / 2, width / 2, (2, ROWS))
    return pd.DataFrame({"lat": north, "lon": east % 360 - 180, "farm": np.arange(ROWS) // 3})


def divisions(frame, **keys):
    table = SampleTable([Part(as_table(frame.copy(), "survey", ReadOptions()), np.arange(ROWS))])
    return [divide(table, np.ones(ROWS, bool), SplitSettings(folds=4, fold=fold, **keys)) for fold in range(4)]


def kilometres(one, other):
    """The haversine distance between each row of one table and each of the other."""
    (north, east), (other_north, other_east) = (np.radians(each[["lat", "lon"]].to_numpy().T) for each in (one, other))
    across = np.cos(north[:, None]) * np.cos(other_north) * np.sin((east[:, None] - other_east) / 2) ** 2
    return 2 * 6371 * np.arcsin(np.sqrt(np.sin((north[:, None] - other_north) / 2) ** 2 + across))


@pytest.mark.parametrize("keys", [{}, {"group": "farm"}, {"distance_km": 15}, {"distance_km": 2, "group": "farm"}])
def test_each_row_is_tested_once(keys):
    tested = np.concatenate([each.rows("test") for each in divisions(survey(2), **keys)])
    assert sorted(tested) == list(range(ROWS))


def test_a_group_lies_in_one_split():
    frame = survey(2)
    for division in divisions(frame, group="farm"):
        assert frame.assign(label=division.labels).groupby("farm")["label"].nunique().max() == 1


@pytest.mark.parametrize("width", [2, 40], ids=["dense", "sparse"])
def test_nothing_that_is_learned_from_lies_near_a_tested_row(width):
    frame = survey(width)
    for division in divisions(frame, distance_km=15):
        seen = frame.iloc[np.r_[division.rows("train"), division.rows("val")]]
        assert kilometres(seen, frame.iloc[division.rows("test")]).min() > 15
        assert len(division.rows("train")) > ROWS / 3
        assert width == 2 or (division.labels >= 0).all()


def test_a_row_without_a_position_is_in_no_spatial_split(caplog):
    frame = survey(40)
    frame.loc[7, "lon"] = np.nan
    assert all(np.flatnonzero(each.labels < 0).tolist() == [7] for each in divisions(frame, distance_km=15))
    assert "The position is missing in 1 row" in caplog.text


def test_a_distance_that_joins_all_rows_is_refused():
    with pytest.raises(UserError, match=r"a shorter data\.split\.distance_km"):
        divisions(survey(1), distance_km=500)
