import numpy as np
import pytest

from tests import synthetic
from tests.conftest import finished_run

DELAY = 5


def delayed(delay=DELAY, steps=400, **keys):
    """Simulated sites whose `flow` is their `wind` of `delay` steps before. `rain` has nothing to do with it."""
    dataset = synthetic.sites(steps + delay, ids=synthetic.SITES[:3], **keys)
    dataset["flow"] = dataset["wind"].shift(time=delay).astype(np.float32)
    return dataset.isel(time=slice(delay, None))


@pytest.fixture(scope="session")
def delayed_run(tmp_path_factory, isolated_environment):
    line = (
        "model=seq2seq model.patch=1 model.heads=2 model.dropout=0 model.relative=false optimizer.lr=0.02 data=series "
        "data.targets=[flow] data.forcings=[rain,wind] data.statics=[rate] data.history=10 data.horizon=3"
    )
    return finished_run(tmp_path_factory.mktemp("delayed"), delayed(freq="6h"), line, 150)
