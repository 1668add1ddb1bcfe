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
