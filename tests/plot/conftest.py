import pytest

from hybridcast.plot import figures
from hybridcast.report.style import styled
from tests import running


@pytest.fixture
def plot(here, monkeypatch):
    """Run `hybridcast plot`, and return its figure, which is not rendered."""
    drawn = []

    def keep(subject, output):
        with styled():
            drawn.append(figures.figures_of(subject, animated=False).still())

    def run(line, *words):
        with monkeypatch.context() as patch:
            patch.setattr(figures, "write_figure", keep)
            running.succeed(f"plot {line}", *words)
        return drawn.pop()

    return run


@pytest.fixture(scope="session")
def map_forecast(map_run, tmp_path_factory):
    """The forecasts from the last 12 times of the run's data, as `predict` writes them."""
    path = tmp_path_factory.mktemp("map_forecast") / "forecast.nc"
    running.succeed("predict starts=[2001-01-28,2001-01-30]", f"checkpoint={map_run}", f"output={path}")
    return path
