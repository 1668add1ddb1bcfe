"""What the figures hold, read back from them."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from hybridcast.api.forecaster import Forecaster
from hybridcast.api.trained_model import open_inputs
from hybridcast.core.domain import Grid
from hybridcast.core.time_axis import TimeAxis
from hybridcast.data.sources import Source
from hybridcast.evaluation.base import ScoringOptions
from hybridcast.evaluation.windows import WindowEvaluation
from hybridcast.report.cartography import draw_map, height_to_width
from hybridcast.report.sections import Hydrographs, sites
from hybridcast.report.sections.base import Plate
from hybridcast.report.sections.hybrid import Process
from hybridcast.report.sections.maps import Maps, row_power
from hybridcast.report.sections.uncertainty import rank_weights
from hybridcast.report.style import FULL, HALF, chart, label_time_axis, styled
from hybridcast.tasks import checkpoint
from hybridcast.tasks.window import WindowTask
from tests import running, synthetic
from tests.plot.reading import as_drawn, bars, facts, panels, titles


@pytest.fixture(autouse=True)
def style():
    with styled():
        yield


def figures(task, data, kind):
    """A section's figures by name, and the scores."""
    with (
        open_inputs(Forecaster(task), data, {}) as inputs,
        WindowEvaluation.of_inputs(inputs, ScoringOptions()) as evaluation,
    ):
        section = kind(evaluation, None)
        section.setup()
        scores = evaluation.score(section)
    parts = section.compute()
    return {part.name: part.draw(FULL) for part in parts if isinstance(part, Plate)}, running.indexed(scores)


def test_maps_show_several_leads_and_mark_the_worst_place(map_run):
    task, data = checkpoint.load(map_run / "model.ckpt", WindowTask), synthetic.maps(steps=25)
    data["t2m"][20, 1, 7] += 50
    drawn, scores = figures(task, data, Maps)
    figure = drawn["map_t2m"]
    assert "Model vit, trained on data.nc · forecast from 2001-01-03 18:00 · simulated data" in facts(figure)
    assert titles(figure)[1::3] == [f"Forecast, {hours} h ahead" for hours in (6, 12, 18)]
    truth, forecast, error = list(panels(figure).values())[-3:]
    predicted = Forecaster(task).predict(data.sel(time=slice("2001-01-03T18")))["t2m"][0, -1]
    np.testing.assert_allclose(truth + 273.15, as_drawn(data["t2m"].sel(time="2001-01-04T12")))
    np.testing.assert_allclose(forecast + 273.15, as_drawn(predicted), rtol=1e-5)
    np.testing.assert_allclose(error, forecast - truth)
    assert figure.axes[0].collections[0].get_clim() == figure.axes[7].collections[0].get_clim()
    assert sum(figure.axes[2].collections[0].get_clim()) == 0
    assert bars(figure) == ["t2m [°C]", "model − truth [°C]"]
    skill = drawn["skill_map_t2m"]
    (title, note), rmse = list(panels(skill).items())[4]
    assert (title, note) == ("RMSE, 18 h ahead", f"worst: {rmse.max():.1f} K at 36°N 45°W")
    assert skill.axes[4].lines[0].get_xydata().tolist() == [[-45, 36]]
    pooled = np.sqrt(np.average(rmse**2, weights=task.info.domain.area))
    assert pooled == pytest.approx(scores["all", "model", "t2m", "", 3, "rmse"])


def test_a_hydrograph_holds_the_largest_flood_wherever_it_lies():
    data = synthetic.sites(steps=2000, ids=["a"])
    task, _ = running.prepared(data)
    for day in (20, 1200, 1999):
        flooded = data.copy(deep=True)
        flooded["flow"][0, day] = 321
        (axes,) = figures(task, flooded, Hydrographs)[0]["series_flow"].axes
        assert axes.texts[0].get_text() == f"321 mm day⁻¹, {str(data['time'].values[day])[:10]}"
        assert len(axes.lines[0].get_ydata()) > 690


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_hydrographs_show_the_best_and_worst_sites_at_the_right_times(calendar):
    data = synthetic.sites(steps=60, calendar=calendar)
    task, _ = running.prepared(data, forcings=["rain"])
    drawn, scores = figures(running.stirred(task), data, Hydrographs)
    nse = scores["all", "model", "flow", :, 0, "nse"].drop(["", "median"])
    forecast = Forecaster(task).predict(data, starts=("2001-01-08", "2001-02-15"))["flow"]
    for axes, site in zip(drawn["series_flow"].axes[::2], (nse.idxmax(), nse.idxmin()), strict=True):
        assert axes.get_title("left").endswith(f": {site}")
        truth, first, last, _ = axes.lines
        assert TimeAxis(calendar, 86_400).format(truth.get_xdata()[0]) == "2001-01-09"
        np.testing.assert_array_equal(truth.get_ydata()[:30], data["flow"].sel(site=site)[8:38])
        np.testing.assert_allclose(first.get_ydata()[:30], forecast.sel(site=site)[:30, 0], atol=1e-4)
        np.testing.assert_allclose(last.get_ydata()[2:32], forecast.sel(site=site)[:30, 2], atol=1e-4)


def test_only_a_bounded_sample_of_many_sites_is_kept(monkeypatch):
    monkeypatch.setattr(sites, "MAX_VALUES", 4 * 730 * 5)
    task, datamodule = running.prepared(synthetic.sites(steps=60, ids=[f"s{n}" for n in range(30)]))
    evaluation = WindowEvaluation.of_split(task, datamodule, "test")
    section = Hydrographs(evaluation, None)
    section.setup()
    evaluation.score(section)
    (kept,) = section.excerpts
    assert kept.values.size <= sites.MAX_VALUES
    assert np.isfinite(kept.values).any(axis=(1, 2)).tolist() == [True] * 4


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hybrid")
    line = "model=hybrid physics=hbv data=demo_sites data.history=40 data.warmup=20 trainer=cpu trainer.max_steps=0"
    running.succeed(f"train {line} physics.parameters.k1.kind=neural report=false rivals=[]", f"hydra.run.dir={folder}")
    return checkpoint.load(folder / "model.ckpt", WindowTask)


def test_a_parameter_at_a_bound_is_counted_by_site_and_by_step_though_its_mean_is_not(hybrid):
    data = Source(hybrid.settings.data).read(None).isel(site=[0, 1, 2]).dropna("time").isel(time=slice(100))
    with (
        open_inputs(Forecaster(hybrid), data, {}) as inputs,
        WindowEvaluation.of_inputs(inputs, ScoringOptions()) as evaluation,
    ):
        section = Process(evaluation, None)
        section.setup()
        beta, k1 = (section.parameters[name] for name in ("beta", "k1"))
        for batch, predictions in evaluation.batches():
            values, rows = predictions["model"].diagnostics, batch.windows.future_rows
            sites = evaluation.store.index.site_of[batch.windows.first]
            by_site = torch.tensor([beta.lower, beta.upper, beta.upper])[sites, None].expand_as(values["beta"])
            by_step = values["k1"].masked_fill(torch.from_numpy(rows % 4 == 0), k1.upper)
            changed = replace(predictions["model"], diagnostics={**values, "beta": by_site, "k1": by_step})
            section.update(batch, {"model": changed})
    reached = {row[0]: row[4].text for row in section.table().rows if row[4].text}
    assert reached == {"beta": "lower at 1 of 3 sites; upper at 2 of 3 sites", "k1": "upper at 25% of steps"}


def test_a_hybrid_shows_the_states_that_it_predicts(hybrid):
    task = hybrid
    data = Source(task.settings.data).read(None).isel(site=[1]).dropna("time").isel(time=slice(100))
    drawn, _ = figures(task, data, Process)
    assert {"states", "parameters_by_site"} <= set(drawn)
    soil = next(axes for axes in drawn["states"].axes if axes.get_title("left") == "soil [mm]").lines[0].get_ydata()
    predicted = Forecaster(task).predict(data, starts="all")["soil"].squeeze().dropna("time")
    np.testing.assert_allclose(soil, predicted, rtol=1e-5)


def test_a_wave_has_its_variance_at_its_wavenumber():
    wave = 3 * torch.sin(2 * torch.pi * 5 * torch.arange(32.0).double() / 32)
    power = row_power(wave + 7, periodic=True)
    assert (power.argmax() + 1, power.sum(), len(power)) == (5, pytest.approx(4.5), 15)
    regional = row_power(wave + 100 * torch.arange(32.0), periodic=False)
    assert (regional.argmax() + 1, regional.sum()) == (5, pytest.approx(4.5, rel=0.02))


def test_ranks_are_weighted_by_area_and_ties_are_shared():
    draws = torch.tensor([[2.0, 0, 1, 1], [1, 0, 2, 2]])
    truth, area = torch.tensor([3, 0, 1.5, torch.nan]), torch.tensor([5.0, 3, 2, 9]).double()
    assert rank_weights(draws, truth, area).tolist() == pytest.approx([1, 3, 6])
    dry = rank_weights(torch.zeros(2, 1), torch.zeros(1), torch.ones(1), levels=(0.1, 0.5))
    assert dry.tolist() == pytest.approx([0.1, 0.4, 0.5])


def test_maps_have_the_shape_of_the_ground_and_say_where_they_are():
    north, east = np.meshgrid(np.arange(55.5, 65), np.arange(170.5, 200), indexing="ij")
    grid = Grid(north, east, np.ones_like(north), geographic=True, periodic=False)
    assert height_to_width(grid) == pytest.approx(10 / (30 * 0.5))
    figure, axes = chart(HALF, "")
    draw_map(axes, grid, north)
    assert {"180°", "170°W"} <= {label.get_text() for label in axes.get_xticklabels()}

    turned = Grid(0.1 * (north - 60 + east - 185), 0.2 * (east - 185 - north + 60), grid.area, True, False)
    assert height_to_width(turned) == pytest.approx(10 / 30, rel=0.01)
    draw_map(axes := figure.add_subplot(), turned, north)
    assert {"1°N", "2°E"} <= {text.get_text() for text in axes.texts}


def test_a_time_axis_follows_the_calendar():
    _, axes = chart(FULL, "")
    label_time_axis(axes, TimeAxis("360_day", 86_400), 0, 200 * 86_400, FULL)
    assert axes.get_xticks()[2] == 60 * 86_400
    assert axes.get_xticklabels()[2].get_text() == "1970-03"
