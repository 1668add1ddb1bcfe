import gc
import logging
import sys
from pathlib import Path

import pytest

from hybridcast.core.allocator import tune_memory
from tests import running, synthetic

REAL_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def pytest_make_parametrize_id(val, argname):
    """Bytes stay out of tests' names. An archive's hold the time, and parallel workers must collect the same names."""
    return argname if isinstance(val, bytes) else None


def pytest_configure():
    tune_memory()


def pytest_collection_finish():
    """Keep the collector from searching the libraries and the tests for garbage, which takes a second each time."""
    gc.freeze()


@pytest.fixture(scope="session")
def real_data():
    """The folder of real files beside the checkout. Tests that need it are skipped where it is absent."""
    if not REAL_DATA.is_dir():
        pytest.skip("the real data files are not beside this checkout")
    return REAL_DATA


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HYBRIDCAST_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("WANDB_MODE", "offline")
        # Nothing leaves this machine: wandb sends no error reports, and its system monitor asks no metadata server.
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        patch.setenv("WANDB_X_DISABLE_STATS", "true")
        patch.setenv("WANDB_X_DISABLE_MACHINE_INFO", "true")
        patch.setenv("WANDB_X_STATS_COREWEAVE_METADATA_BASE_URL", "http://127.0.0.1:1")
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
            patch.setenv(name, str(tmp_path_factory.mktemp("wandb")))
        patch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
        patch.delenv("HYBRIDCAST_DATA", raising=False)
        yield


@pytest.fixture(autouse=True)
def notices_reach_caplog():
    """A command sends the package's log to the terminal instead, for the rest of the process."""
    log = logging.getLogger("hybridcast")
    log.handlers, log.propagate = [], True


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


def finished_run(folder, dataset, line, steps):
    """A run's folder, with its data in data.nc beside it. Tests share it, so they must not change either."""
    running.train(folder / "run", running.saved(dataset, folder / "data.nc"), line, steps)
    return folder / "run"


@pytest.fixture(scope="session")
def map_run(tmp_path_factory, isolated_environment):
    line = f"{running.MAPS} optimizer.lr=0.03"
    return finished_run(tmp_path_factory.mktemp("maps"), synthetic.maps(), line, 100)


@pytest.fixture(scope="session")
def forecast_run(tmp_path_factory, isolated_environment):
    line = f"model=seq2seq {running.FORECAST} optimizer.lr=0.02"
    return finished_run(tmp_path_factory.mktemp("forecast"), synthetic.sites(), line, 80)


@pytest.fixture(scope="session")
def simulation_run(tmp_path_factory, isolated_environment):
    line = f"model=lstm {running.SIMULATION} optimizer.lr=0.02"
    return finished_run(tmp_path_factory.mktemp("simulation"), synthetic.sites(), line, 80)
