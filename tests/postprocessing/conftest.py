import pytest

from tests import running
from tests.postprocessing import made_up

SITES = "data=series data.targets=[t2m_obs,rain_obs] data.history=8 data.horizon=2"
MAPS = "data=grid data.targets=[t2m_obs] data.history=2 data.horizon=2 data.batch_size=4"


def post_processed(folder, dataset, line, steps):
    """A run's folder. Beside it lies data.nc, which holds both the observations and the archive."""
    path = running.saved(dataset, folder / "data.nc")
    outcome = running.train(folder / "run", path, f"{line} data.forecasts={path}", steps)
    (folder / "printed.txt").write_text(outcome.err + outcome.out)
    return folder / "run"


@pytest.fixture(scope="session")
def station_run(tmp_path_factory, isolated_environment):
    line = f"model=mlp {SITES} data.batch_size=64 optimizer.lr=0.03 rivals=[linear,trees]"
    return post_processed(tmp_path_factory.mktemp("stations"), made_up.stations(), line, 60)


@pytest.fixture(scope="session")
def grid_run(tmp_path_factory, isolated_environment):
    line = f"model=vit model.heads=2 {MAPS} rivals=[linear]"
    return post_processed(tmp_path_factory.mktemp("grid"), made_up.maps(), line, 3)
