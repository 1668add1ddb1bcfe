import numpy as np
import pytest
import torch

from hybridcast import Forecaster, UserError
from hybridcast.data.store import MAPS
from hybridcast.data.streams import BOUNDARY, Boundary, Observed, Static
from hybridcast.inference.multi_model import MultiModelEnsemble
from tests import running, synthetic


@pytest.fixture(scope="module")
def limited_area():
    """A datamodule of made-up regional maps, whose outermost cells are prescribed."""
    maps = synthetic.maps().assign_coords(longitude=("longitude", np.arange(8.0), {"units": "degrees_east"}))
    maps["height"] = ("latitude", "longitude"), np.arange(40.0).reshape(5, 8)
    return running.prepared(maps, targets=["t2m"], forcings=["msl"], statics=["height"], rim=1)[1]


@pytest.mark.parametrize(("kind", "variables"), [(Observed, 2), (Static, 1), (Boundary, 1)])
def test_a_stream_reads_its_variables_on_its_domain_or_on_tiles_of_it(limited_area, kind, variables):
    stream, windows = kind(limited_area.store), limited_area.windows["train"][:2]
    whole = stream.read(windows)
    assert whole.shape[2:] == (variables, 5, 8)
    rows, columns = np.array([[0, 1], [2, 3]]), np.array([[4, 5, 6], [0, 1, 2]])
    tiles = stream.read(windows, (rows[:, :, None], columns[:, None]))
    np.testing.assert_array_equal(tiles, [whole[0, ..., 0:2, 4:7], whole[1, ..., 2:4, 0:3]])


def test_each_future_value_is_either_prescribed_or_scored(limited_area):
    batch = running.whole_batch(limited_area)
    boundary, windows = batch.streams[BOUNDARY], batch.coordinates.windows
    assert boundary[..., 1:-1, 1:-1].isnan().all()
    assert torch.equal(boundary.isnan(), ~batch.truth.isnan())
    future = limited_area.store.values[windows.rows[:, windows.spec.past :], :1]
    np.testing.assert_array_equal(boundary.nan_to_num() + batch.truth.nan_to_num(), future)


def test_series_are_given_the_maps_of_their_history_and_none_later():
    series = {"points": {"a": [0, 0]}}
    _, datamodule = running.prepared(synthetic.maps(), {"kind": "vit_scalar"}, series=series, targets=["t2m"])
    batch, maps = running.whole_batch(datamodule), datamodule.store.paired[MAPS]
    assert list(batch.streams) == [MAPS]
    starts = datamodule.store.index.times[batch.coordinates.windows.last_seen]
    last = np.searchsorted(maps.index.times, starts)
    np.testing.assert_array_equal(batch.streams[MAPS], maps.values[last[:, None] + [-1, 0]])


@pytest.mark.parametrize("horizon", [0, 3])
def test_series_are_not_predicted_without_one_of_their_maps(horizon):
    maps, series = synthetic.maps(), {"points": {"a": [0, 0]}}
    task, _ = running.prepared(maps, {"kind": "vit_scalar"}, series=series, targets=["t2m"], horizon=horizon)
    for lacking in (maps.drop_vars("msl"), maps.assign(msl=maps["msl"].where(False))):
        with pytest.raises(UserError, match="The model needs msl"):
            Forecaster(task).predict(lacking)


def test_models_whose_maps_have_other_units_make_no_ensemble():
    maps, keys = synthetic.maps(), {"series": {"points": {"a": [0, 0]}}, "targets": ["t2m"]}
    versions = {"a": maps, "b": maps.assign(msl=(maps["msl"] / 100).assign_attrs(units="hPa"))}
    tasks = {name: running.prepared(each, {"kind": "vit_scalar"}, **keys)[0] for name, each in versions.items()}
    with pytest.raises(UserError, match="units of msl, Pa against hPa"):
        MultiModelEnsemble(tasks)
