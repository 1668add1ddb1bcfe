import numpy as np
import pytest

from tests.conftest import finished_run
from tests.regridding import fields
from tests.running import MAPS


@pytest.fixture(scope="session")
def regional_run(tmp_path_factory, isolated_environment):
    """An ensemble of `t2m` and `sp` on 8 × 10 cells of 1°, which knows their heights."""
    line = f"{MAPS} model.patch=2 data.horizon=2 data.statics=[orog] model.members=3"
    data, random = fields.weather(), np.random.default_rng(0)
    for name, size in (("t2m", 0.5), ("sp", 10)):
        data[name] += random.normal(0, size, data[name].shape)
    return finished_run(tmp_path_factory.mktemp("regional"), data, line, 4)
