import pytest

from tests import running
from tests.weather.archives import RECORDS, noisy


@pytest.fixture(scope="session")
def weather_run(tmp_path_factory, isolated_environment):
    """A run whose archive has 4 members for the last 200 of 400 days. data.nc and archive.nc lie beside its folder."""
    folder = tmp_path_factory.mktemp("weather")
    archive = running.saved(noisy(RECORDS["rain"], slice(200, None), members=4), folder / "archive.nc")
    line = f"model=lstm {running.FORECAST} data.forecasts={archive} rivals=[linear,trees] optimizer.lr=0.02"
    outcome = running.train(folder / "run", running.saved(RECORDS, folder / "data.nc"), line, 30)
    (folder / "printed.txt").write_text(outcome.err + outcome.out)
    return folder / "run"
