"""Each value here is its own time index, plus 1000 for each site, so a batch shows where it was cut from."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from hybridcast import Forecaster, UserError
from hybridcast.data.batches import batch_first
from hybridcast.data.windows import Forecast, Simulation, Windows
from tests import synthetic
from tests.running import prepared, whole_batch

SPLITS = ("train", "val", "test")


def counting(data):
    steps = xr.DataArray(np.arange(data.sizes["time"], dtype="f4"), dims="time")
    if "site" in data.dims:
        index = (1000 * xr.DataArray(np.arange(data.sizes["site"]), dims="site") + steps).astype("f4")
        return data.assign(flow=index, rain=index + 0.5)
    return data[["t2m"]].assign(t2m=data.t2m * 0 + steps)


def cut(datamodule, split):
    """(window, step): the first variable's history, and its truth."""
    batch = whole_batch(datamodule, split)
    parts = (batch_first(part) for part in (batch.past, batch.truth))
    return [part.reshape(*part.shape[:2], -1)[..., 0].numpy() for part in parts]


both_kinds = pytest.mark.parametrize("make", [synthetic.maps, synthetic.sites])


@both_kinds
def test_there_is_a_window_at_every_step(make):
    index = prepared(counting(make(steps=60)))[1].store.index
    windows = Forecast(5, 3).sliding_windows(index, index.present, index.present)
    assert len(windows) == (60 - 5 - 3 + 1) * len(index.sites)


@both_kinds
def test_no_window_crosses_a_gap_or_a_site_and_no_target_lies_in_another_split(make, caplog):
    data = counting(make(steps=104, freq="1D")).drop_isel(time=[20, 40, 41, 42])
    _, datamodule = prepared(data, settings={"rollout": {"steps": 3}}, history=4)
    assert "gaps in time, the longest between 2001-02-09 and 2001-02-13" in caplog.text
    expected = {
        "train": [*range(4, 20), *range(25, 40), *range(47, 74)],
        "val": list(range(74, 89)),
        "test": list(range(89, 104)),
    }
    for split in SPLITS:
        past, truth = cut(datamodule, split)
        assert (np.diff(np.hstack([past, truth])) == 1).all()
        assert np.unique(truth % 1000).tolist() == expected[split]


def test_training_and_validation_see_no_test_value_even_where_the_test_comes_first():
    split = {"test": ["2001-01", "2001-01"], "val": ["2001-02", "2001-02"], "train": ["2001-03", "2001-04"]}
    _, datamodule = prepared(counting(synthetic.sites(ids=["a"])), split=split)
    assert [cut(datamodule, name)[0].min() for name in SPLITS] == [59, 31, 0]


def test_series_are_features_by_time_by_batch_views():
    roles = {"targets": ["flow", "level"], "inputs": ["wind"], "forcings": ["rain"], "statics": ["rate"]}
    _, datamodule = prepared(counting(synthetic.sites()), **roles, batch_size=6)
    batch = next(iter(datamodule.train_dataloader()))
    assert [part.shape for part in batch[:4]] == [(4, 8, 6), (1, 3, 6), (1, 1, 6), (2, 3, 6)]
    assert batch.past.permute(2, 1, 0).is_contiguous()
    assert (batch.future[0] == batch.truth[0] + 0.5).all()
    np.testing.assert_allclose(batch.statics[0, 0], 0.3 + 0.1 * (batch.truth[0, 0] // 1000), rtol=1e-6)


def test_sites_of_unequal_length_are_each_split_in_their_own_time():
    data = counting(synthetic.sites(ids=["007", "07"]))
    data = data.drop_vars("rate").where((data.site == "007") | (data.time >= data.time[100]))
    task, datamodule = prepared(data)
    assert task.info.sites == ("007", "07")
    assert np.unique(cut(datamodule, "test")[1]).tolist() == [*range(170, 200), *range(1185, 1200)]


@pytest.mark.parametrize("warmup", [0, 5, 11])
def test_a_simulation_scores_each_step_once_beside_its_own_forcing(warmup):
    data = counting(synthetic.sites(ids=["a"]))
    _, datamodule = prepared(data, forcings=["rain"], history=12, horizon=0, warmup=warmup)
    batch = whole_batch(datamodule, "test")
    scored = ~batch.truth.isnan()
    assert sorted(batch.truth[scored].tolist()) == list(range(170, 200))
    assert (batch.future[scored] == batch.truth[scored] + 0.5).all()
    assert batch.past.shape[:2] == (1, warmup)


@both_kinds
@pytest.mark.parametrize(
    ("freq", "calendar"),
    [
        *[(freq, "standard") for freq in ("30min", "1D", "48h", "MS", "ME", "YS")],
        *[("1D", "360_day"), ("1D", "noleap"), ("MS", "360_day"), ("ME", "noleap")],
    ],
)
def test_leads_and_valid_times_are_exact(make, freq, calendar):
    longer = counting(make(steps=63, freq=freq, start="2004-01-01", calendar=calendar))
    data, model = longer.isel(time=slice(60)), {"relative": True} if "site" in longer.dims else {}
    forecast = Forecaster(prepared(data, model, history=2)[0]).predict(data, starts="all")
    np.testing.assert_array_equal(forecast.init_time, longer.time[1:60])
    for lead in (1, 2, 3):
        np.testing.assert_array_equal(forecast.valid_time[:, lead - 1], longer.time[1 + lead : 60 + lead])
    if freq[0].isdigit():
        np.testing.assert_array_equal(forecast.lead_time / pd.Timedelta(freq), [1, 2, 3])
    persisted = next(iter(forecast.values())).values.reshape(59, -1)[:, 0]
    np.testing.assert_allclose(persisted, np.arange(1, 60), atol=1e-3)


def test_a_year_is_all_of_that_year():
    data = counting(synthetic.sites(steps=4 * 365 * 2, freq="12h", ids=["a"]))
    _, datamodule = prepared(data, split={"train": [2001, 2001], "val": 2002, "test": [2003, 2003]})
    assert [cut(datamodule, split)[1].max() for split in SPLITS] == [729, 1459, 2189]
    assert [cut(datamodule, split)[1].min() for split in SPLITS] == [8, 730, 1460]


def test_scores_start_at_the_chosen_hours():
    _, datamodule = prepared(counting(synthetic.maps()), start_hours=[0, 12])
    assert cut(datamodule, "test")[0][:, -1].tolist() == list(range(102, 117, 2))


def test_folds_test_each_site_once_and_keep_the_splits_apart():
    data, tested = counting(synthetic.sites(steps=30, ids=list("abcdefg"))), []
    for fold in range(3):
        _, datamodule = prepared(data, settings={"seed": fold}, split={"by": "site", "folds": 3, "fold": fold})
        train, val, test = (np.unique(np.hstack(cut(datamodule, split)) // 1000).tolist() for split in SPLITS)
        assert sorted(train + val + test) == list(range(7))
        tested += test
    assert sorted(tested) == list(range(7))


def test_held_out_sites_may_have_dates_too():
    _, datamodule = prepared(counting(synthetic.sites()), split={"by": "site", "test": ["2001-03", "2001-03"]})
    truth = cut(datamodule, "test")[1]
    assert len(np.unique(truth // 1000)) == 1
    assert np.unique(truth % 1000).tolist() == list(range(59, 90))


@pytest.mark.parametrize(
    ("make", "split", "message"),
    [
        (synthetic.sites, {"train": [2001, 2001], "val": "2001-03"}, r"train=\[2001,2001\] and .*val.* overlap"),
        (synthetic.sites, {"train": [2001, 2001]}, "No steps are left for data.split.val"),
        (synthetic.sites, {"test": ["2001-06", "2001-05"]}, "ends before it starts"),
        (synthetic.sites, {"test": "2001-02-30"}, "2001-02-30 is no date"),
        (synthetic.sites, {"folds": 6}, "5 sites are too few"),
        (synthetic.sites, {"folds": 3, "fold": 3}, "fold=3 counts from 0"),
        (synthetic.maps, {"by": "site"}, "these are maps"),
    ],
)
def test_impossible_splits(make, split, message):
    with pytest.raises(UserError, match=message):
        prepared(make(), split=split)


def test_listing_a_simulations_outputs_takes_no_memory_for_its_warmup():
    window, first = Simulation(364, 1), np.arange(10_000)
    windows = Windows(window, first, first + 364, first + 365)
    tracemalloc.start()
    try:
        rows = window.output_rows(windows)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert rows.tolist() == list(range(364, 10_364))
    assert peak < 10 * rows.nbytes
