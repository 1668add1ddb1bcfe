from dataclasses import replace

import numpy as np
import pytest
import torch
import xarray as xr

from hybridcast.core.errors import UserError
from hybridcast.core.regridding.lookup import find_cell
from hybridcast.inference import hooks
from hybridcast.inference.hooks import attention_layers
from hybridcast.layers.attention import SelfAttention
from hybridcast.layers.positions import sequence_angles
from hybridcast.models.series import first_copy
from tests import synthetic
from tests.explain.explained import applied, fused_calls, untrained


@pytest.mark.parametrize(
    ("model", "data", "names"),
    [
        ({"kind": "seq2seq", "patch": 3, "stride": 2}, {}, ["encoder_self", "decoder_self", "decoder_cross"]),
        ({"kind": "seq2seq"}, {"horizon": 0}, ["encoder_self", "decoder_self", "decoder_cross"]),
        ({"kind": "encoder", "patch": 2}, {"horizon": 0}, ["encoder_self"]),
        ({"kind": "encoder", "independent": True}, {"targets": ["flow", "level"]}, ["encoder_self"]),
        ({"kind": "seq2seq", "summaries": True, "copies": 2}, {}, ["encoder_self", "decoder_self", "decoder_cross"]),
        ({"kind": "encoder", "summaries": True, "copies": 2}, {"horizon": 0}, ["encoder_self"]),
    ],
)
def test_the_returned_weights_reproduce_the_fused_output(model, data, names):
    model = {"depth": 2, "heads": 4, "kv_heads": 2} | model
    forecaster = untrained(synthetic.sites(), model, forcings=["rain"], **data)
    network = first_copy(forecaster._task.network)
    calls = fused_calls(network)
    attention = forecaster.explain(windows=1)["attention"].dataset
    assert [name for name in attention if "lag" not in attention[name].dims] == names
    for part, layers in attention_layers(network).items():
        for number, layer in enumerate(layers, start=1):
            values, output = calls[layer]
            torch.testing.assert_close(applied(layer, attention[part.name].sel(layer=number), values), output)
    for name in attention:
        np.testing.assert_allclose(attention[name].sum(attention[name].dims[-1]), 1, rtol=1e-5)


def test_chosen_queries_are_rows_of_all_the_weights():
    torch.manual_seed(0)
    layer, x = SelfAttention(8, 2), torch.randn(3, 7, 8)
    keywords = {"angles": sequence_angles(7, 4), "mask": torch.rand(3, 1, 1, 7) < 0.7, "causal": True}
    rows = slice(2, None, 2)
    torch.testing.assert_close(layer.weights(x, **keywords, queries=rows), layer.weights(x, **keywords)[:, :, rows])


@pytest.mark.parametrize(("patch", "stride", "history", "horizon"), [(4, 4, 10, 5), (5, 2, 9, 3), (3, 3, 8, 0)])
def test_a_tokens_times_are_those_of_the_steps_that_it_is_made_of(patch, stride, history, horizon):
    model = {"kind": "encoder", "patch": patch, "stride": stride}
    forecaster = untrained(synthetic.sites(freq="3h"), model, forcings=["rain"], history=history, horizon=horizon)
    attention, embedding = forecaster.explain(windows=2)["attention"], forecaster._task.network.embedding
    steps, features = history + horizon, embedding.linear.in_features // patch
    impulses = torch.eye(steps + 1, steps)[:, :, None].expand(-1, -1, features)
    tokens = embedding(impulses, torch.zeros(steps + 1, 1, 0))
    made_of = [3 * (np.flatnonzero(row) - history + 1) for row in (tokens[:-1] != tokens[-1]).any(-1).T]
    assert attention["encoder_key"].attrs["units"] == "hours"
    assert attention["encoder_key_first"].values.tolist() == [hours[0] for hours in made_of]
    assert attention["encoder_key"].values.tolist() == [hours[-1] for hours in made_of]


@pytest.mark.parametrize(("patch", "horizon", "ahead"), [(1, 3, [1, 2, 3]), (2, 5, [2, 4, 5]), (1, 0, range(-19, 1))])
def test_with_summaries_the_tokens_are_the_pasts_last_few_and_the_outputs(patch, horizon, ahead):
    model = {"kind": "seq2seq", "summaries": True, "patch": patch}
    forecaster = untrained(synthetic.sites(400), model, forcings=["rain"], history=40, horizon=horizon)
    attention = forecaster.explain(windows=2)["attention"]
    keys, end = attention["encoder_key"].values.tolist(), 0 if horizon else -20
    assert 0 < len(keys) < 20
    assert keys == [end - patch * back for back in reversed(range(len(keys)))]
    assert attention["decoder_query"].values.tolist() == list(ahead)


def test_a_simulation_shorter_than_a_window_has_no_weights_of_padding():
    dataset = synthetic.sites()
    forecaster = untrained(dataset, {"kind": "encoder"}, forcings=["rain"], history=16, horizon=0)
    attention = forecaster.explain(dataset.isel(time=slice(11)), windows=5)["attention"]
    assert attention["encoder_query"].values.tolist() == list(range(-10, 1))
    scored = attention["encoder_self"].values[:, :, 8:]
    np.testing.assert_allclose(
        attention["encoder_self_by_lag"].sel(lag=1), scored[..., [0, 1, 2], [7, 8, 9]].mean(-1), 1e-5
    )


def test_a_long_sequence_keeps_some_queries_and_an_unknown_network_numbers_its_tokens(monkeypatch):
    forecaster = untrained(synthetic.sites(), {"kind": "encoder", "members": 2})
    whole = forecaster.explain(windows=3)["attention"]["encoder_self"]
    monkeypatch.setattr(hooks, "MAX_QUERIES", 4)
    some = forecaster.explain(windows=3)["attention"]["encoder_self"]
    xr.testing.assert_allclose(some, whole.sel(encoder_query=[-6, -3, 0, 3]))
    monkeypatch.setattr("hybridcast.explain.attention.tokens_of", lambda *_: {})
    numbered = forecaster.explain(windows=3)["attention"]["encoder_self"]
    assert numbered["encoder_self_query"].values.tolist() == [1, 4, 7, 10]
    np.testing.assert_allclose(numbered, some)


def test_a_maps_weights_reproduce_the_fused_output_on_the_files_own_coordinates():
    """The file runs north to south from 180°W, and patches of 2 × 3 need padding on both axes."""
    dataset = synthetic.maps().roll(longitude=4, roll_coords=True)
    dataset["longitude"] = dataset["longitude"].copy(data=np.arange(-180.0, 180, 45))
    forecaster = untrained(dataset.rename(latitude="lat", longitude="lon"), {"patch": [2, 3]})
    ((layer,),) = attention_layers(forecaster._task.network).values()
    calls = fused_calls(forecaster._task.network)
    attention = forecaster.explain(at=(60, 300), windows=1)["attention"]
    weights = attention["encoder_self"].sel(layer=1)
    assert weights.dims == ("head", "lat", "lon")
    assert weights["lon"].values.tolist() == dataset["longitude"].values.tolist()
    assert weights["lat"].values.tolist() == [72, 36, 0, -36, -72]
    assert (attention.attrs["at_latitude"], attention.attrs["at_longitude"] % 360) == (72, 315)
    # The model's patches start in the south, at Greenwich; the point is in the last of them.
    by_token = weights.sel(lat=[-72, 0, 72], lon=[0, 135, -90]).values.reshape(2, 1, 9)
    values, output = calls[layer]
    torch.testing.assert_close(applied(layer, by_token, values), output[:, 8:])
    assert (weights.sel(lat=-36, lon=-180) == weights.sel(lat=-72, lon=135)).all()


def test_tiles_are_blended_across_the_seam_and_leave_the_rest_of_the_map_empty():
    forecaster = untrained(synthetic.maps(), tile=[5, 4])
    seam = forecaster.explain(at=(0, 0), windows=2)["attention"]["encoder_self"]
    seen = seam.notnull().all(["layer", "head", "latitude"])
    assert seen["longitude"][seen].values.tolist() == [0, 45, 90, 135, 225, 270, 315]
    np.testing.assert_allclose(seam.sum(["latitude", "longitude"]), 1, rtol=1e-5)


def test_a_grid_without_latitudes_takes_y_and_x():
    flat = (
        synthetic.maps().rename(latitude="y", longitude="x").assign_coords(y=np.arange(5) * 1e3, x=np.arange(8) * 2e3)
    )
    forecaster = untrained(flat)
    attention = forecaster.explain(at=[3100, 11_500], windows=1)["attention"]
    assert (attention.attrs["at_y"], attention.attrs["at_x"]) == (3000, 12_000)
    assert attention["encoder_self"].dims == ("layer", "head", "y", "x")
    with pytest.raises(UserError, match=r"at=\[52,-9000\] lies outside .* Give a \[y,x\]"):
        forecaster.explain(at=[52, -9000])


def test_a_point_is_found_in_either_convention_across_the_date_line_and_at_a_pole():
    grid = untrained(synthetic.maps())._task.info.domain
    north, east = np.meshgrid([70.0, 75, 80, 85, 90], 165.0 + 5 * np.arange(8), indexing="ij")
    pacific = replace(grid, north=north, east=east, periodic=False)
    assert find_cell(pacific, [74, -171]) == find_cell(pacific, [74, 189]) == (1, 5)
    assert find_cell(pacific, [90, -165]) == (4, 6)
    assert find_cell(grid, [-90, 359]) == (0, 0)
    for at in ([60, 180], [75, 0], [189, 74], [np.nan, 180]):
        with pytest.raises(UserError, match="lies outside"):
            find_cell(pacific, at)
