"""The graphs that are exported, run without tracing, from raw arrays and their description alone."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

import hybridcast
from hybridcast.export.choice import graph_of
from hybridcast.export.description import as_json, describe
from hybridcast.export.exporting import largest_difference
from hybridcast.export.formats import Program
from hybridcast.export.operators import PlainOperators
from hybridcast.export.tracing import trace
from scripts.bench import run_exported
from tests import running, synthetic

FIXTURES = Path(__file__).parents[1] / "fixtures"


def untraced(model):
    """The description as JSON holds it, and the function that an exported file would be."""
    with torch.no_grad():
        graph = graph_of(model._task.eval())

    def module(*inputs):
        with torch.no_grad(), PlainOperators():
            return graph(*inputs)

    description = json.loads(as_json(describe(model._task, graph, Program(), Path("model.pt2"))))
    return description, run_exported.by_name(description, module)


def raw_arrays(data, *starts):
    raw = {name: each.to_numpy() for name, each in data.variables.items()}
    return raw | {"time": raw["time"].astype("datetime64[s]").astype(np.int64), "starts": np.array(starts)}


def assert_as_predicted(description, values, predicted, tolerance=1e-4):
    output = description["outputs"][0]
    by_channel = np.moveaxis(values, output["dimensions"].index("channel"), 0)
    for channel, own in zip(output["channels"], by_channel, strict=True):
        order = ("init_time", "site", "member", "quantile", "lead_time", ...)
        expected = predicted[channel["name"]].transpose(*order, missing_dims="ignore").to_numpy().reshape(own.shape)
        assert np.nanstd(expected) > 0
        np.testing.assert_allclose(own, expected, rtol=0, atol=tolerance * np.nanstd(expected))


@pytest.mark.parametrize(
    ("name", "freq"),
    [
        ("format-1/vit", "1D"),
        ("format-1/ensemble", "1D"),
        ("format-2/vit_levels", "5D"),
        ("format-2/unet", "1D"),
        ("format-2/ensemble_levels", "1D"),
        ("format-2/anomalies", "5D"),
        ("format-2/rim", "1D"),
    ],
)
def test_a_rollout_goes_on_as_predict_does_beyond_its_trained_length_and_across_gaps(name, freq):
    model, data = hybridcast.load(FIXTURES / name), synthetic.maps(16, freq, seed=3)
    data["msl"][5, 1, 2:4] = np.nan
    description, run = untraced(model)
    data = data.sel(latitude=description["grid"]["y"]["values"])
    values = run_exported.forecast(description, run, raw_arrays(data, 5, 6), steps=7)
    starts = tuple(str(each)[:10] for each in data.time.values[5:7])
    assert_as_predicted(description, values, model.predict(data, starts=starts, horizon=7))


def test_the_next_history_is_the_last_one_moved_on_in_the_order_of_the_files():
    description, run = untraced(hybridcast.load(FIXTURES / "format-2/vit"))
    data = synthetic.maps(4, "1D")
    inputs = run_exported.sample(description, raw_arrays(data), None, 1, 0)
    outputs = run({name: each[None] for name, each in inputs.items()})
    np.testing.assert_array_equal(outputs["next_history"][0], [inputs["history"][1], outputs["forecast"][0, 0]])
    assert outputs["next_time"].astype("datetime64[s]") == data.time.values[2]
    assert description["grid"]["y"] == {"dimension": "latitude", "values": [72, 36, 0, -36, -72]}
    assert [(each["name"], each["units"]) for each in description["inputs"][0]["channels"]] == [
        ("msl", "Pa"),
        ("t2m", "K"),
    ]


@pytest.mark.parametrize(
    ("name", "freq"), [("format-1/encoder", "1D"), ("format-2/quantiles", "1D"), ("format-2/summaries", "6h")]
)
def test_sites_are_forecast_as_by_predict_with_gaps_and_at_a_new_site(name, freq):
    model, data = hybridcast.load(FIXTURES / name), synthetic.sites(16, freq, ids=["007", "birch", "new"], seed=3)
    data["flow"][0, 8:10] = data["rain"][1, 7] = np.nan
    data["flow"][2, 9] = np.inf
    description, run = untraced(model)
    values = run_exported.forecast(description, run, raw_arrays(data, 9))
    assert_as_predicted(description, values, model.predict(data, starts=str(data.time.values[9])[:16]))


@pytest.mark.parametrize("name", ["format-1/lstm", "format-2/summaries_simulation", "format-2/categories"])
def test_a_simulations_windows_lie_as_described(name):
    model, data = hybridcast.load(FIXTURES / name), synthetic.sites(30, ids=["007", "birch"], seed=3)
    data = data.assign(cover=("site", ["ENF", "GRA"]), latitude=("site", [49.0, 80.0]))
    description, run = untraced(model)
    steps, raw = description["outputs"][0]["shape"][1], raw_arrays(data)
    first = next(row for row in range(12, 30) if raw["time"][row] // 86_400 % steps == 0)
    values = run_exported.forecast(description, run, raw_arrays(data, first + steps - 1))
    predicted = model.predict(data).sel(time=data.time[first : first + steps]).transpose("site", ...)
    assert_as_predicted(description, values, predicted)


def test_a_hybrids_stores_run_through_a_record_of_any_length():
    folder = FIXTURES / "format-2/aquifer"
    model, data = hybridcast.load(folder), xr.load_dataset(folder / "data.nc").fillna(1.0)
    description, _ = untraced(model)
    with torch.no_grad():
        graph = graph_of(model._task)
        run = run_exported.by_name(description, trace(graph, graph.trial(2).calls[0]).module())
    history = np.stack([data[each["name"]] for each in description["inputs"][0]["channels"]], axis=2)
    time = raw_arrays(data)["time"][[-1, -1]]
    values = run({"history": history.astype(np.float32), "time": time, "site": np.arange(2)})["forecast"]
    assert values.shape[1] == data.sizes["time"] - description["warmup"]
    np.testing.assert_allclose(values[..., 0], model.predict(data)["head"].transpose("site", "time"), rtol=1e-6)


def test_coarse_maps_can_be_made_and_interpolated_as_described():
    model, data = hybridcast.load(FIXTURES / "format-2/downscaling_levels"), synthetic.maps(3, "1D", seed=3)
    description, run = untraced(model)
    blocks, raw = description["preparation"]["data.coarse"]["blocks"], raw_arrays(data, 0, 1, 2)
    rows, columns = (np.eye(max(blocks[dim]) + 1)[blocks[dim]] for dim in "yx")
    y, x = (np.array(description["grid"][dim]["values"]) for dim in "yx")
    area = np.broadcast_to(blocks["area"], (len(y), len(x)))
    for channel in description["inputs"][0]["channels"]:
        coarse = rows.T @ (area * raw[channel["variable"]]) @ columns / (rows.T @ area @ columns)
        across = np.apply_along_axis(lambda row: np.interp(x, x @ columns / columns.sum(0), row, period=360), 2, coarse)
        raw[channel["name"]] = np.apply_along_axis(lambda each: np.interp(y, y @ rows / rows.sum(0), each), 1, across)
    assert_as_predicted(description, run_exported.forecast(description, run, raw), model.predict(data))


def test_a_monthly_model_counts_its_time_in_months():
    data = synthetic.sites(80, "MS")
    task, _ = running.prepared(data, anomalies=True)
    model = hybridcast.Forecaster(running.stirred(task))
    description, run = untraced(model)
    raw = raw_arrays(data, 70) | {"time": 12 * (data.time.dt.year.values - 1970) + data.time.dt.month.values - 1}
    assert next(each for each in description["inputs"] if each["name"] == "time")["units"] == "months since 1970-01"
    predicted = model.predict(data, starts=str(data.time.values[70])[:10]).sel(site=data.site)
    assert_as_predicted(description, run_exported.forecast(description, run, raw), predicted)


def preparation_of(data, **keys):
    return untraced(hybridcast.Forecaster(running.prepared(data, **keys)[0]))[0].get("preparation", {})


def test_totals_that_reading_changes_are_among_the_steps_of_preparation():
    data = synthetic.maps(40)
    assert not preparation_of(data)
    rain = np.exp((data["t2m"] - 280) / 5)
    data = data.assign(RAINNC=rain.cumsum("time").assign_attrs(units="mm"), tp=rain.assign_attrs(units="mm"))
    totals = preparation_of(data, accumulation={"tp": "1h"}, legacy_reading=False)["data.accumulation"]
    assert "tp, RAINNC as the total of each step of 6 h" in totals["do"]
    assert totals["setting"] == {"tp": "1h"}


def test_stamps_names_and_fill_values_are_among_the_steps_of_preparation():
    keys = {"stamp": {"rain": "end"}, "names": {"rain": "P"}, "missing_values": [-99]}
    steps = preparation_of(synthetic.sites(60).rename(rain="P"), forcings=["rain"], **keys)
    assert {key: steps[f"data.{key}"]["setting"] for key in keys} == keys


def test_the_description_names_no_folder(tmp_path):
    series = running.saved(synthetic.sites(40, "6h"), tmp_path / "gauges.nc")
    grid = running.saved(synthetic.maps(1), tmp_path / "grid.nc")
    keys = {"series": str(series), "grid": str(grid), "targets": ["flow"], "inputs": ["msl"]}
    steps = preparation_of(synthetic.maps(40), model={"kind": "vit_scalar"}, **keys)
    assert steps["data.series"]["setting"]["path"] == ["gauges.nc"]
    assert tmp_path.name not in json.dumps(steps)


def test_a_tables_rows_give_the_values_of_predict():
    folder = FIXTURES / "format-2/table_hybrid"
    description, run = untraced(hybridcast.load(folder))
    table = pd.read_csv(folder / "data.csv").rename(columns=lambda name: name.partition(" ")[0])
    columns = [
        table[each["name"]].map(each["classes"]) if "classes" in each else table[each["name"]]
        for each in description["inputs"][0]["channels"]
    ]
    values = run({"predictors": np.stack(columns, axis=1).astype(np.float32)})["prediction"]
    stored = xr.load_dataset(folder / "forecast.nc")
    for channel, own in zip(description["outputs"][0]["channels"], values.T, strict=True):
        np.testing.assert_allclose(own, stored[channel["name"]], rtol=1e-4)


@pytest.mark.parametrize(
    "name",
    ["maps_to_maps", "maps_to_series", "stations", "emulation", "lasslop", "postprocessing", "postprocessing_maps"],
)
@torch.no_grad()
def test_other_kinds_pass_their_own_check(name):
    graph = graph_of(hybridcast.load(FIXTURES / "format-2" / name)._task.eval())
    trial = graph.trial(3)
    assert trial.expected[0].isfinite().any()
    with PlainOperators():
        assert largest_difference(lambda inputs: graph(*inputs), graph, trial) < 1e-4
