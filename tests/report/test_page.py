import base64
import html
import io
import re
import shlex

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from hybridcast.core.record import read_config
from hybridcast.core.time_axis import TimeAxis
from hybridcast.evaluation.verdict import Gain
from hybridcast.report import page
from hybridcast.report.sections import Hydrographs, Leads, Losses, Opening, Scatter, Sites
from hybridcast.report.sections.data import Data
from hybridcast.report.sections.opening import winning_leads
from hybridcast.report.sections.settings import WindowSettings, flattened
from tests import running, synthetic


def words(folder):
    return html.unescape(re.sub(r"<[^>]*>", " ", (folder / "report.html").read_text(encoding="utf-8")))


def stems(folder):
    return {path.stem for path in folder.glob("figures/*.png")}


def commands(folder):
    found = re.findall(r"<pre>(.*?)</pre>", (folder / "report.html").read_text(encoding="utf-8"), re.S)
    return [shlex.split(html.unescape(line))[1:] for line in found]


def fail(*_):
    raise RuntimeError("no ink")


@pytest.fixture
def undrawn(monkeypatch):
    """Figures are put together and not rendered, which takes most of the time."""
    monkeypatch.setattr(page, "png", lambda figure, maker: maker.encode())


def test_an_ensemble_of_maps_has_every_figure_and_is_called_simulated(map_page):
    kinds = ("rmse", "acc", "map", "member", "skill_map", "spectrum", "drift", "ranks", "bands", "crps", "spread")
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
    assert text.count("overlaps the model's training period") == 1
    assert re.search(r"RMSE: [\d,.]+% above persistence \(95% interval: [\d,.]+% to [\d,.]+%\)", outcome.out)
    figures = ("rmse_flow", "nse_flow", "scatter_flow_lead1", "scatter_flow_lead3", "series_flow", "sites_nse_flow")
    assert stems(tmp_path) == {"loss", "sites_kge_flow", "duration_flow", *figures}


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
    assert stems(run) == {"sites_nse_flow", "sites_kge_flow", "duration_flow"}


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


@pytest.fixture
def only(monkeypatch):
    """Limit the page to the verdict and the given sections."""
    return lambda *sections: monkeypatch.setattr(page, "SECTIONS", (Opening, *sections))


def test_the_pages_commands_make_the_same_run_and_the_same_scores(here, only):
    only(WindowSettings)
    (here / "my presets/experiment").mkdir(parents=True)
    (here / "my presets/experiment/mine.yaml").write_text("# @package _global_\nseed: 7\n")
    running.saved(synthetic.sites(), "Bob's <data>, 1.nc")
    line = f"train {running.TINY} model=lstm {running.FORECAST} data.sites=[007,birch] data.split.test=2001-07"
    own = "--config-dir", "my presets", "experiment=mine", "data.path=Bob's <data>, 1.nc", "hydra.run.dir=a"
    running.succeed(f"{line} report=true trainer.max_steps=1 +trainer.detect_anomaly=false", *own)
    running.succeed("train resume=a trainer.max_steps=2")
    (pasted,) = commands(here / "a")
    assert "data.sites=[007,birch]" in pasted
    running.succeed("", *pasted)
    (again,) = (here / "runs").iterdir()
    assert read_config(again) == read_config(here / "a")
    assert (read_config(again)["seed"], read_config(again)["trainer"]["max_steps"]) == (7, 2)

    choices, _, rest = " ".join(words(here / "a").split()).partition("Your choices")[2].partition("The rest")
    assert [each in choices for each in ("model= lstm", "history= 8", " lr=")] == [True, True, False]
    assert [each in rest for each in ("history=", " lr=")] == [False, True]

    running.succeed("evaluate report=true checkpoint=a data.sites=[007] output=b")
    evaluating, training = commands(here / "b")
    assert training == pasted
    running.succeed("", *evaluating, "output=c")
    assert running.read_scores("b").equals(running.read_scores("c"))


def test_a_command_hides_what_opens_a_store():
    given = [
        "data.path=https://me:pw@example.org/a.nc?sig=1",
        "+logger.api_key=k",
        "+data.login={password:x}",
        "seed=1",
    ]
    sentence, command = WindowSettings(None, None).command("It ran.", "train", given)
    assert shlex.split(command.line)[2:] == [
        *("data.path=https://(hidden)@example.org/a.nc?(hidden)", "+logger.api_key=(hidden)"),
        *("+data.login=(hidden)", "seed=1"),
    ]
    assert "hidden" in sentence.text


def test_notices_stand_beside_the_verdict_and_no_absent_interval_is_mentioned(tmp_path, only):
    only(Data)
    data = synthetic.sites(steps=250, ids=["a", "b"])
    data["flow"][0, 5] = float("nan")
    split = "data.split.train=[2001-01,2001-02] data.split.val=2001-05 data.split.test=[2001-08-01,2001-08-12]"
    line = f"model=lstm {running.FORECAST} {split} report=true"
    running.train(tmp_path / "run", running.saved(data, tmp_path / "data.nc"), line, 1)
    verdict = words(tmp_path / "run").partition("By RMSE the model")[2].partition("by variable")[0]
    assert "Training never saw the season or the site of 100% of the test split" in verdict
    assert "Missing values are masked: flow" in verdict
    assert "`val`" not in verdict
    assert re.findall(r"\S+ [Ii]nterval", words(tmp_path / "run")) == ["an interval"]
    assert "too few steps for an interval" in verdict


def test_splits_by_site_are_not_shown_as_overlapping_periods(quantile_page, tmp_path, only):
    text = " ".join(words(quantile_page).split())
    assert "no site has a value in two splits" in text
    assert "007 2001-01-01 to 2001-03-25 2001-03-26 to 2001-04-12 2001-04-13 to 2001-04-30" in text
    only(Data)
    path = running.saved(synthetic.sites(60), tmp_path / "data.nc")
    running.train(tmp_path / "run", path, f"model=lstm {running.FORECAST} data.split.by=site report=true", 1)
    assert "the splits share dates but no values" in words(tmp_path / "run")


def test_each_site_has_its_name_and_the_best_baselines_scores(quantile_page):
    text, scores = " ".join(words(quantile_page).split()), running.read_scores(quantile_page)["test"]
    best = re.search(r"site name NSE NSE of (\w+) RMSE", text)[1]
    own, other = (scores[forecast, "flow", "birch", 0, "rmse"] for forecast in ("model", best))
    change = f"{abs(1 - own / other):.1%} {'lower' if own < other else 'higher'}"
    assert re.search(rf"birch Birch Creek \S+ \S+ {own:#.4g} {other:#.4g} {change}", text)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ([1, 1, 1, 1], "at every lead"),
        ([3, 3, 2, 3], "at no lead"),
        ([1, 1, 3, 3], "up to 12 h"),
        ([3, 1, 1, 1], "from 12 h on"),
        ([3, 1, 1, 3], "from 12 h to 18 h"),
        ([1, 3, 3, 1], "up to 6 h (and at 1 later lead)"),
    ],
)
def test_the_lead_at_which_skill_ends_is_named(model, expected):
    errors = pd.DataFrame({"model": [0, *model], "persistence": 2})
    assert winning_leads(errors, "persistence", TimeAxis("standard", 6 * 3600)) == expected


def test_an_interval_says_on_which_side_it_lies():
    gains = Gain(0.05, 0.02, 0.08), Gain(-0.05, -0.08, -0.02), Gain(0.03, -0.01, 0.07), Gain(-0.03, -0.07, 0.01)
    assert [gain.interval for gain in gains] == [
        *("2.0% to 8.0% lower", "2.0% to 8.0% higher"),
        *("7.0% lower to 1.0% higher", "1.0% lower to 7.0% higher"),
    ]


def test_a_heavy_page_shows_a_detailed_picture_in_fewer_bytes():
    noise = np.random.default_rng(0).integers(100, 150, (500, 600), np.uint8)
    Image.fromarray(noise).save(buffer := io.BytesIO(), "png")
    exact, small = (
        base64.b64decode(page.inlined(buffer.getvalue(), saves).partition(",")[2]) for saves in (False, True)
    )
    assert exact == buffer.getvalue()
    assert len(small) < 0.6 * len(exact)
    assert np.abs(np.asarray(Image.open(io.BytesIO(small)).convert("L"), float) - noise).mean() < 8
