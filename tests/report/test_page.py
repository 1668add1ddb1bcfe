import html
import re

import pytest

from hybridcast.report import page
from hybridcast.report.sections import Hydrographs, Leads, Losses, Opening, Scatter, Sites
from hybridcast.report.sections.provenance import flattened
from tests import running, synthetic


def words(folder):
    return html.unescape(re.sub(r"<[^>]*>", " ", (folder / "report.html").read_text(encoding="utf-8")))


def stems(folder):
    return {path.stem for path in folder.glob("figures/*.png")}


def fail(*_):
    raise RuntimeError("no ink")


@pytest.fixture
def undrawn(monkeypatch):
    """Figures are put together and not rendered, which takes most of the time."""
    monkeypatch.setattr(page, "png", lambda figure, maker: maker.encode())


def test_an_ensemble_of_maps_has_every_figure_and_is_called_simulated(map_page):
    kinds = ("rmse", "acc", "map", "member", "skill_map", "spectrum", "ranks", "bands", "crps", "spread")
    assert stems(map_page) == {"loss", "loss_first_stage", *(f"{kind}__script" for kind in kinds)}
    text = words(map_page)
    assert "could not be made" not in text
    assert "This data is simulated" in text
    assert re.search(r"CRPS by variable.* gaussian +[\d,.]+% (lower|higher)", text, re.S)


def test_a_model_that_loses_is_told_so_on_the_page_and_in_the_terminal(forecast_run, tmp_path, undrawn):
    data = synthetic.sites()
    data["flow"] = (5 + 0.01 * data["flow"].cumsum("time")).assign_attrs(data["flow"].attrs)
    path = running.saved(data, tmp_path / "drifting.nc")
    outcome = running.succeed(
        "evaluate report=true", f"checkpoint={forecast_run}", f"data.path={path}", f"output={tmp_path}"
    )
    text = words(tmp_path)
    for shown in (text, outcome.out):
        assert "loses to the best baseline, persistence" in shown
        assert "assume that the future of rain is known" in shown
    assert "overlaps the model's training period" in text
    assert re.search(r"RMSE: [\d,.]+% above persistence \(95% interval: [\d,.]+% to [\d,.]+%\)", outcome.out)
    figures = ("rmse_flow", "nse_flow", "scatter_flow_lead1", "scatter_flow_lead3", "series_flow", "sites_nse_flow")
    assert stems(tmp_path) == {"loss", "sites_kge_flow", *figures}


def test_evaluating_again_replaces_its_own_figures_and_no_others(map_page, simulation_run, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "SECTIONS", (Opening, Losses))
    (tmp_path / "figures").mkdir()
    (tmp_path / "figures/earlier.png").write_bytes((map_page / "figures/loss.png").read_bytes())
    (tmp_path / "figures/loss.png").write_bytes(b"my own")
    running.succeed("evaluate report=true", f"checkpoint={simulation_run}", f"output={tmp_path}")
    assert stems(tmp_path) == {"loss", "loss_2"}
    assert (tmp_path / "figures/loss.png").read_bytes() == b"my own"


def test_a_failing_section_or_figure_costs_only_itself(tmp_path, monkeypatch, undrawn):
    for section, method in ((Scatter, "__init__"), (Hydrographs, "update"), (Losses, "compute"), (Leads, "curves")):
        monkeypatch.setattr(section, method, fail)
    path, run = running.saved(synthetic.sites(), tmp_path / "data.nc"), tmp_path / "run"
    outcome = running.train(run, path, f"model=lstm {running.FORECAST} report=true")
    assert words(run).count("could not be made (RuntimeError: no ink)") == outcome.err.count("no ink") == 5
    assert Sites.title in words(run)
    assert stems(run) == {"sites_nse_flow", "sites_kge_flow"}


@pytest.mark.parametrize("method", ["__init__", "write"])
def test_a_failing_report_costs_neither_the_checkpoint_nor_the_scores(tmp_path, monkeypatch, method):
    monkeypatch.setattr(page.Page, method, fail)
    path, run = running.saved(synthetic.sites(), tmp_path / "data.nc"), tmp_path / "run"
    outcome = running.train(run, path, f"model=lstm {running.FORECAST} report=true")
    assert "report.html could not be made" in outcome.err
    assert "report.html" not in outcome.out
    assert running.weights(run / "model.ckpt")
    assert running.read_scores(run)["test", "model", "flow", "", 0, "rmse"] > 0


def test_report_false_draws_nothing(forecast_run):
    assert not {"report.html", "figures"} & {path.name for path in forecast_run.iterdir()}


def test_fifty_variables_of_any_kind_get_a_scorecard_and_few_figures(tmp_path, undrawn):
    data = synthetic.sites(steps=80, ids=["a", "b"])
    names = [f"v{n}" for n in range(50)]
    data = data.assign({name: data["flow"] + n for n, name in enumerate(names)})
    data["v0"][:] = 1.0
    data["v1"][:, 60:] = float("nan")
    data["v2"][0, 60:] = float("nan")
    line = f"model=lstm data=series data.targets=[{','.join(names)}] data.history=4 data.horizon=2 loss.kind=quantile"
    running.train(tmp_path / "run", running.saved(data, tmp_path / "data.nc"), f"{line} report=true", 1)
    text, drawn = words(tmp_path / "run"), stems(tmp_path / "run")
    assert "could not be made" not in text
    assert "v49" in text
    assert {"scorecard", "ranks_v3", "series_v0"} <= drawn
    assert not any("v4" in stem for stem in drawn)


def test_settings_are_shown_without_what_opens_a_store():
    values = {"data": {"path": ["https://me:pw@example.org/a.nc?sig=1"], "api_key": "k", "step": None}, "max_tokens": 9}
    assert dict(flattened(values)) == {
        "data.path": "[https://(hidden)@example.org/a.nc?(hidden)]",
        "data.api_key": "(hidden)",
        "max_tokens": "9",
    }
