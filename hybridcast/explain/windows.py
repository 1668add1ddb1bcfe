"""The explanation of a model of maps or sites, on a sample of its windows."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from hybridcast.core.domain import Domain, Grid
from hybridcast.core.errors import UserError, listing
from hybridcast.core.points import POINTS, grid_behind
from hybridcast.core.record import NETWORKS
from hybridcast.core.regridding.lookup import find_cell
from hybridcast.core.terminal import console
from hybridcast.data.store import ArrayStore
from hybridcast.explain.attention import mean_attention
from hybridcast.explain.attention_figures import attention_figure
from hybridcast.explain.explanation import TITLE, Explanation, Figures
from hybridcast.explain.figures import bounds_figure, importance_figure, lag_figure, time_figure
from hybridcast.explain.importance import REPEATS, inputs_of, permutation_importance
from hybridcast.explain.tables import csv_tables, print_parameters, print_ranking
from hybridcast.explain.window_sample import WindowSample, affordable_count, candidate_windows
from hybridcast.inference.assembly import file_attributes, inference_batches, site_coordinate, time_coordinate
from hybridcast.inference.window_inputs import WindowInputs
from hybridcast.io.maps.restore import restore_layout
from hybridcast.report.cartography import place
from hybridcast.report.style import file_stem
from hybridcast.tasks.blend.task import BlendTask
from hybridcast.tasks.hybrid.task import HybridTask
from hybridcast.tasks.window import WindowTask

MAX_TARGETS = 4


def refuse_several(checkpoints: int) -> None:
    if checkpoints > 1:
        raise UserError(
            f"explain takes one checkpoint, and checkpoint= names {checkpoints}. Each has its own layers, heads and "
            "parameters, which can't be averaged. Explain them one at a time."
        )


def explain_windows(inputs: WindowInputs, at: Any, windows: int | None) -> Explanation:
    """Explain a task on so many `windows`, with attention mapped for the point `at`."""
    refuse_several(len(inputs.task.tasks))
    (task,) = inputs.task.tasks
    domain = grid_behind(task.info.source.domain)
    if not isinstance(domain, Grid) and at is not None:
        raise UserError(f"at chooses a point on a map, and this model takes {domain.noun}. Leave it out.")
    # A series that comes from maps lies at no point of them.
    cell = find_cell(domain, at) if isinstance(domain, Grid) and (task.info.domain.dims or at is not None) else None
    with inputs.explained_rows() as (store, tidy, rows, key):
        (task,) = inputs.task.tasks  # A model of points is now on those of the data.
        among = candidate_windows(task.eval(), store, rows, inputs.settings.start_hours, key)
        index, variables = store.index, inputs_of(task)
        runs = 1 + len(variables) + (0 if index.domain.dims else sum(each.has_lags for each in variables))
        sample = WindowSample.of(task, store, among, windows or affordable_count(task, store, among, runs))
        importance = permutation_importance(sample, variables)
        attention = xr.Dataset() if isinstance(task, BlendTask) else mean_attention(sample, cell)
        parameters = _parameters(task, store, rows) if isinstance(task, HybridTask) else xr.Dataset()
    period = index.period(among.scored_rows(len(index.times)))
    leads = " to ".join(map(index.time_axis.span, sorted({1, among.spec.horizon}))) if among.spec.horizon else ""
    attributes: dict[str, Any] = file_attributes(task, index.synthetic, TITLE)
    attributes.update(period=period, leads=leads, windows=len(sample.windows))
    attributes.update(available_windows=len(among), repeats=REPEATS)

    restored = _with_coordinates(attention, tidy, domain) if "y" in attention.dims else attention
    datasets = {"importance": importance, "attention": restored, "parameters": parameters}
    datasets = {name: dataset.assign_attrs(attributes) for name, dataset in datasets.items() if dataset}
    figures: Figures = {"importance": partial(importance_figure, importance)}
    if importance.sizes.get("lag"):
        figures["importance_by_lag"] = partial(lag_figure, importance)
    for name, weights in attention.items():
        figures[f"attention_{file_stem(str(name))}"] = partial(attention_figure, weights, domain, cell)
    if parameters:
        figures["parameters"] = partial(bounds_figure, parameters)
    if "time" in parameters.dims:
        figures["parameters_in_time"] = partial(time_figure, parameters)
    footnote = f"{period}, simulated data" if "simulated" in attributes else period
    show = partial(_show, task, datasets, cell if "y" in attention.dims else None)
    return Explanation(datasets, csv_tables(importance, parameters), figures, footnote, show)


def _with_coordinates(attention: xr.Dataset, tidy: xr.Dataset, grid: Domain) -> xr.Dataset:
    """Put maps of attention into the files' layout or, for points, give them the axes of the latent grid."""
    if POINTS not in tidy.attrs:
        return restore_layout(attention, tidy)
    assert isinstance(grid, Grid)
    axes = attention.assign_coords(y=grid.north[:, 0], x=grid.east[0])
    return axes.rename(dict(zip(grid.dims, grid.coordinates, strict=True)))


def _show(task: WindowTask, datasets: dict[str, xr.Dataset], cell: tuple[int, int] | None) -> None:
    """Print the main findings. `cell` is the point that the attention maps are for, if there are any."""
    screen, importance, domain = console(), datasets["importance"], grid_behind(task.info.source.domain)
    attributes = importance.attrs
    synthetic = " (simulated data)" if "simulated" in attributes else ""
    leads = f", {attributes['leads']} ahead" if attributes["leads"] else ""
    screen.print(
        f"Explained {attributes['period']}{synthetic}{leads}, on windows={attributes['windows']} drawn from "
        f"{attributes['available_windows']:,}. A larger sample narrows the errors."
    )
    for position in range(min(importance.sizes["target"], MAX_TARGETS)):
        print_ranking(importance.isel(target=position))
    if (more := importance.sizes["target"] - MAX_TARGETS) > 0:
        screen.print(f"\nThe files have the other {more} targets too.")
    if constant := importance["variable"][importance["change"].isnull().all("target")].to_numpy().tolist():
        screen.print(f"\nThe same in all these windows, so no shuffle can tell their importance: {listing(constant)}.")
    if "parameters" in datasets:
        print_parameters(datasets["parameters"])
    if "attention" not in datasets:
        advice = f" For that of one of its networks, explain {NETWORKS}/NAME in its run's folder."
        screen.print(f"\nThis model has no attention.{advice if isinstance(task, BlendTask) else ''}")
        return
    if isinstance(domain, Grid) and cell:
        form = "LATITUDE,LONGITUDE" if domain.geographic else "Y,X"
        screen.print(f"\nThe attention maps are for {place(domain, *cell)}. 'at=[{form}]' chooses the point.")
    screen.print(
        "\nAttention alone is no attribution: it shows where the model looks, not what changes its output. "
        "For that, go by the importance."
    )


def _parameters(task: HybridTask, store: ArrayStore, rows: np.ndarray) -> xr.Dataset:
    """Return a hybrid's parameters over the `rows`: `predict`'s at the first lead, or an ensemble's mean."""
    index, settings = store.index, task.settings.physics.parameters
    windows = task.info.window.scoring_windows(index, rows, index.present)
    sites, firsts = np.unique(index.site_of[windows.first], return_index=True)
    kinds = {name: settings[name].kind for name in task.process.parameters}
    if "neural" not in kinds.values():  # Nothing varies in time, so one window of each site is enough.
        windows = windows[firsts]
    times = np.unique(index.times[windows.spec.outputs(windows, windows.future_rows, 1)])
    shapes = {"site": (len(sites),), "neural": (len(times), len(sites))}
    by_site = {name: np.full(shapes[kind], np.nan, np.float32) for name, kind in kinds.items() if kind in shapes}
    for batch in inference_batches(task, store, windows, "Parameters") if by_site else ():
        chosen = batch.coordinates.windows
        outputs = chosen.spec.outputs(chosen, chosen.future_rows, 1).ravel()
        site, time = np.searchsorted(sites, index.site_of[outputs]), np.searchsorted(times, index.times[outputs])
        diagnostics = task.predict(batch).diagnostics
        for name, values in by_site.items():
            found = chosen.spec.outputs(chosen, diagnostics[name].mean(0).numpy(), 1)
            values[(time, site) if kinds[name] == "neural" else site] = found.ravel()

    constants, variables = task.network.constants(), {}
    for name, declared in task.process.parameters.items():
        values = by_site[name].T if name in by_site else np.array(constants[name].item(), np.float32)
        attributes = {"long_name": declared.long_name or name, "units": declared.unit, "kind": kinds[name]}
        bounds = {"lower": settings[name].lower, "upper": settings[name].upper}
        variables[name] = ("site", "time")[: values.ndim], values, attributes | bounds
    coords = {"site": site_coordinate(np.array(index.sites, object)[sites])} if by_site else {}
    if "neural" in kinds.values():
        coords["time"] = time_coordinate("time", times, index.time_axis, "time")
    return xr.Dataset(variables, coords)
