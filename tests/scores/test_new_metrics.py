"""A metric is added by putting one file into the package of metrics."""

import re
import sys

import pytest

import hybridcast
from hybridcast.report import page
from hybridcast.report.sections import AllScores, Opening
from hybridcast.scores import metrics
from tests import running, synthetic

CUBED = """
from hybridcast.scores.metrics import Metric
from hybridcast.scores.sums import PointwiseSum

cubed_error = PointwiseSum(lambda points: points.error**3)

def metrics(case):
    if case.at_sites:
        yield Metric("mce", [cubed_error], lambda totals: totals.mean(cubed_error))
"""


@pytest.fixture
def add_file(tmp_path, monkeypatch):
    folder = tmp_path / "metrics"
    folder.mkdir()
    monkeypatch.setattr(metrics, "__path__", [*metrics.__path__, str(folder)])
    yield (folder / "cubed.py").write_text
    del sys.modules[f"{metrics.__name__}.cubed"]


def test_a_new_file_adds_a_metric_to_the_data_that_it_suits(add_file, forecast_run, map_run, here):
    add_file(CUBED)
    data, model = synthetic.sites(60, seed=3), hybridcast.load(forecast_run)
    data["flow"][1, 30:40] = float("nan")
    forecast = model.predict(data, starts="all").flow.astype(float)
    cubes = (forecast - data.flow.sel(time=forecast.valid_time).drop_vars("time")) ** 3
    running.succeed(f"evaluate data.path={running.saved(data, 'new.nc')} output=.", f"checkpoint={forecast_run}")
    listed = running.read_scores(here)["all"]
    assert listed["model", "flow", "", 0, "mce"] == pytest.approx(float(cubes.mean()), rel=1e-4)
    at_one_site = model.evaluate(data)["mce"].sel(forecast="model", variable="flow", site="007", lead=2)
    assert at_one_site.item() == pytest.approx(float(cubes.sel(site="007").isel(lead_time=1).mean()), rel=1e-4)
    assert ("persistence", "flow", "median", 1, "mce") in listed
    assert "mce" not in hybridcast.load(map_run).evaluate()


@pytest.mark.parametrize(
    ("run", "variable", "site"), [("map_run", "t2m", ""), ("simulation_run", "flow", "median")], ids=["maps", "sites"]
)
def test_a_new_metric_is_in_the_report(add_file, run, variable, site, request, here, monkeypatch):
    folder = request.getfixturevalue(run)
    add_file(CUBED.replace("case.at_sites", "True"))
    assert AllScores in page.SECTIONS
    monkeypatch.setattr(page, "SECTIONS", (Opening, AllScores))
    running.succeed(f"evaluate checkpoint={folder} output=. report=true")
    text = " ".join(re.sub(r"<[^>]*>", " ", (here / "report.html").read_text(encoding="utf-8")).split())
    forecasts = re.search(r"variable metric (model .*?climatology)", text)[1].split()
    cells = text.partition(f"{variable} mce ")[2].replace("−", "-").replace(",", "").split()[: len(forecasts)]
    expected = running.read_scores(here)["test", :, variable, site, 0, "mce"][forecasts]
    assert [float(cell) for cell in cells] == pytest.approx(list(expected), rel=1e-3)


def test_a_second_metric_of_one_name_is_refused(add_file, forecast_run):
    add_file(CUBED.replace("mce", "nse"))
    with pytest.raises(ValueError, match="second metric called nse"):
        hybridcast.load(forecast_run).evaluate()
