import numpy as np
import pytest

from hybridcast.api.forecaster import Forecaster
from hybridcast.tasks import maps
from tests import synthetic
from tests.running import prepared, stirred


@pytest.mark.parametrize("model", [{"kind": "vit"}, {"kind": "seq2seq"}, {"members": 2}])
def test_features_hold_all_tiles_however_they_are_grouped(model, monkeypatch):
    task, _ = prepared(synthetic.maps(), model, tile=4)
    forecaster, data = Forecaster(stirred(task)), synthetic.maps(6)
    at_once = forecaster.predict(data, starts="all", features=[0])["features"]
    assert at_once.sizes["token"] % (16 * len(task.tiling.cover())) == 0
    monkeypatch.setattr(maps, "GROUP_CELLS", 32)
    for starts in ("all", "last"):
        grouped = forecaster.predict(data, starts=starts, features=[0])["features"]
        np.testing.assert_allclose(grouped, at_once.sel(init_time=grouped["init_time"]), atol=1e-4)


def test_with_summaries_a_forecast_has_the_features_of_the_first_copys_few_tokens():
    task, _ = prepared(data := synthetic.sites(60), {"kind": "seq2seq", "summaries": True, "copies": 2}, history=20)
    forecaster, first = Forecaster(stirred(task)), task.network[0]
    before = forecaster.predict(data, features=[0])
    stirred(task.network[1], seed=1)
    after = forecaster.predict(data, features=[0])
    assert before.sizes["token"] == first.past_tokens < 20
    assert after["features"].equals(before["features"])
    assert not after["flow"].equals(before["flow"])


def test_with_summaries_a_simulations_features_lie_at_their_own_steps():
    model = {"kind": "encoder", "summaries": True, "copies": 2}
    task, _ = prepared(data := synthetic.sites(100), model, forcings=["rain"], history=16, horizon=0)
    forecaster = Forecaster(stirred(task))
    wet = data.assign(rain=data["rain"].where(data.time != data.time[50], 30))
    before, after = (forecaster.predict(each, features=[0])["features"] for each in (data, wet))
    assert (abs(after - before) > 1e-4).any(set(before.dims) - {"time"}).idxmax("time") == data.time[50]
