"""Quality flags and coarser steps, from files to the values that a model gets."""

import numpy as np
import pandas as pd
import pytest

from hybridcast import UserError
from tests import synthetic
from tests.running import prepared, read_scores, train


def decoded(data, **keys):
    """The times and the (row, channel, ...) values."""
    store = prepared(data, **{"history": 1, "horizon": 1} | keys)[1].store
    return store.index.time_axis.dates(store.index.times), store.values


@pytest.mark.parametrize(("freq", "step", "rule"), [("1h", "1D", "1D"), ("1D", "1month", "MS")])
def test_sites_take_means_or_sums_from_the_start_of_each_step(freq, step, rule):
    data = synthetic.sites(steps=24 * 32 if freq == "1h" else 730, freq=freq, ids=["a"])
    times, values = decoded(data, forcings=["rain"], step=step, coarsen={"rain": "sum"})
    expected = data.isel(site=0).resample(time=rule)
    np.testing.assert_array_equal(times, expected.mean().time)
    np.testing.assert_allclose(values.T, [expected.mean().flow, expected.sum().rain], rtol=1e-5)


def test_a_mean_needs_most_of_its_steps_and_a_sum_all():
    data = synthetic.sites(steps=24 * 30, freq="1h", ids=["a"])
    for name in ("flow", "rain"):
        data[name][0, 24:28] = data[name][0, 48:53] = np.nan
    _, values = decoded(data, forcings=["rain"], step="1D", coarsen={"rain": "sum"})
    assert np.isnan(values[:4].T).tolist() == [[False, False, True, False], [False, True, True, False]]


def test_maps_are_sampled_and_their_accumulations_end_at_the_step():
    data = synthetic.maps(steps=121, freq="1h").sortby("latitude")
    data.msl.attrs["GRIB_stepType"] = "accum"
    times, values = decoded(data, targets=["t2m", "msl"], step="6h")
    np.testing.assert_array_equal(times, data.time[::6])
    np.testing.assert_array_equal(values[:, 0], data.t2m[::6])
    np.testing.assert_allclose(values[1:, 1], data.msl[1:].coarsen(time=6).sum(), rtol=1e-6)
    assert np.isnan(values[0, 1]).all()


def test_flagged_values_are_masked_before_they_are_averaged():
    data = synthetic.sites(steps=300, ids=["a"])
    data["flag"] = data.flow.copy(data=np.resize(np.float32([0.8] * 9 + [0.79] + [1] * 9 + [np.nan]), (1, 300)))
    _, values = decoded(data, quality={"flow": {"flag": "flag", "min": 0.8}})
    np.testing.assert_array_equal(np.flatnonzero(np.isnan(values)), np.arange(9, 300, 10))
    data = data.assign_coords(time=pd.date_range("2001", periods=300, freq="6min"))
    _, values = decoded(data, quality={"flow": {"flag": "flag", "min": 0.8}}, step="1h")
    np.testing.assert_allclose(values[:, 0], data.flow.values.reshape(30, 10)[:, :9].mean(1), rtol=1e-5)


@pytest.mark.parametrize(
    ("freq", "stamp", "flags"),
    [("30min", "TIMESTAMP_START", [0, 1, 2, 3]), ("1D", "TIMESTAMP", [1, 0.8, 0.79, 0])],
)
def test_the_fluxnet_preset_keeps_the_good_values_at_any_resolution(here, freq, stamp, flags):
    """The good values are 1 and 3 and the poor ones 1000, so climatology's error shows which were kept."""
    times = pd.date_range("2001", periods=400, freq=freq).strftime("%Y%m%d" if freq == "1D" else "%Y%m%d%H%M")
    table = {stamp: times, "NEE_VUT_REF": [1, 3, 1000, 1000] * 100, "NEE_VUT_REF_QC": flags * 100, "TA_F": range(400)}
    pd.DataFrame(table).to_csv("FLX_XX-Sim_FLUXNET2015_FULLSET.csv", index=False)
    outcome = train("run", here, "model=lstm data=fluxnet data.forcings=[TA_F] data.history=8", steps=0)
    assert "NEE_VUT_REF (50% at XX-Sim)" in outcome.err
    assert read_scores("run")["test", "model", "NEE_VUT_REF", "", 0, "rmse"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"step": "36h"}, "not a whole number of the files' steps, which are 1 d"),
        ({"step": "soon"}, "is not a time step"),
        ({"step": "2D", "coarsen": {"flw": "sum"}}, "Did you mean flow"),
        ({"quality": {"flow": {"flag": "wnd", "max": 1}}}, "names wnd.*Did you mean wind"),
    ],
)
def test_mistakes(keys, message):
    with pytest.raises(UserError, match=message):
        decoded(synthetic.sites(), **keys)
