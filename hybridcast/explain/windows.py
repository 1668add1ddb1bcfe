"""The explanation of a model of maps or sites, on a sample of its windows."""

from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import pandas as pd
import xarray as xr

from hybridcast.core.domain import Domain, Grid, find_cell
from hybridcast.core.errors import UserError, listing
from hybridcast.core.terminal import console
from hybridcast.explain.attention import mean_attention
from hybridcast.explain.attention_figures import attention_figure
from hybridcast.explain.explanation import TITLE, Explanation, Figures
from hybridcast.explain.figures import bounds_figure, importance_figure, lag_figure, time_figure
from hybridcast.explain.importance import REPEATS, importance, inputs_of, runs_per_window
from hybridcast.explain.parameters import parameters
from hybridcast.explain.tables import csv_tables, print_parameters, print_ranking
from hybridcast.explain.window_sample import Sample, affordable, candidates
from hybridcast.inference.assembly import file_attributes
from hybridcast.inference.window_inputs import WindowInputs
from hybridcast.io.maps.restore import restore_layout
from hybridcast.report.cartography import place
from hybridcast.report.style import file_stem
from hybridcast.tasks.hybrid.task import HybridTask

MOST_TARGETS = 4


def refuse_several(checkpoints: int) -> None:
    if checkpoints > 1:
        raise UserError(
            f"explain takes one checkpoint, and checkpoint= names {checkpoints}. Each has its own layers, heads and "
            "parameters, which can't be averaged. Explain them one at a time."
        )


@dataclass(frozen=True)
class WindowExplanation(Explanation):
    """The explanation of a forecast or simulation. Attention is on the model's (y, x); `tidy` has the files' layout."""

    importance: xr.Dataset
    attention: xr.Dataset
    parameters: xr.Dataset
    attributes: dict[str, str | int]
    domain: Domain
    cell: tuple[int, int] | None
    tidy: xr.Dataset

    def datasets(self) -> dict[str, xr.Dataset]:
        attention = restore_layout(self.attention, self.tidy) if "y" in self.attention.dims else self.attention
        named = {"importance": self.importance, "attention": attention, "parameters": self.parameters}
        return {name: dataset.assign_attrs(self.attributes) for name, dataset in named.items() if dataset}

    def tables(self) -> dict[str, pd.DataFrame]:
        return csv_tables(self.importance, self.parameters)

    def figures(self) -> Figures:
        importance, parameters = self.importance, self.parameters
        figures: Figures = {"importance": partial(importance_figure, importance)}
        if importance.sizes.get("lag"):
            figures["importance_by_lag"] = partial(lag_figure, importance)
        for name, weights in self.attention.items():
            draw = partial(attention_figure, weights, self.domain, self.cell)
            figures[f"attention_{file_stem(str(name))}"] = draw
        if parameters:
            figures["parameters"] = partial(bounds_figure, parameters)
        if "time" in parameters.dims:
            figures["parameters_in_time"] = partial(time_figure, parameters)
        return figures

    @property
    def footnote(self) -> str:
        period = str(self.attributes["period"])
        return f"{period}, simulated data" if "simulated" in self.attributes else period

    def show(self) -> None:
        screen, importance, attributes, grid = console(), self.importance, self.attributes, self.domain
        synthetic = " (simulated data)" if "simulated" in attributes else ""
        leads = f", {attributes['leads']} ahead" if attributes["leads"] else ""
        screen.print(
            f"Explained {attributes['period']}{synthetic}{leads}, on windows={attributes['windows']} drawn from "
            f"{attributes['available_windows']:,}. A larger sample narrows the errors."
        )
        for position in range(min(importance.sizes["target"], MOST_TARGETS)):
            print_ranking(importance.isel(target=position))
        if (more := importance.sizes["target"] - MOST_TARGETS) > 0:
            screen.print(f"\nThe files have the other {more} targets too.")
        if constant := importance["variable"][importance["change"].isnull().all("target")].to_numpy().tolist():
            screen.print(
                f"\nThe same in all these windows, so no shuffle can tell their importance: {listing(constant)}."
            )
        if self.parameters:
            print_parameters(self.parameters)
        if not self.attention:
            screen.print("\nThis model has no attention.")
            return
        if isinstance(grid, Grid) and self.cell and "y" in self.attention.dims:
            form = "LATITUDE,LONGITUDE" if grid.geographic else "Y,X"
            screen.print(f"\nThe attention maps are for {place(grid, *self.cell)}. 'at=[{form}]' chooses the point.")
        screen.print(
            "\nAttention alone is no attribution: it shows where the model looks, not what changes its output. "
            "For that, go by the importance."
        )


def explain_windows(inputs: WindowInputs, at: Any, windows: int | None) -> WindowExplanation:
    """Explain a task on so many `windows`, with attention mapped for the point `at`. Both are checked first."""
    refuse_several(len(inputs.task.tasks))
    (task,) = inputs.task.tasks
    domain = task.info.source.domain
    if not isinstance(domain, Grid) and at is not None:
        raise UserError(f"at chooses a point on a map, and this model takes {domain.noun}. Leave it out.")
    if windows is not None and not (isinstance(windows, Integral) and windows > 0):
        raise UserError(f"windows={windows} must be a whole number, 1 or more.")
    # A series that comes from maps lies at no point of them.
    cell = find_cell(domain, at) if isinstance(domain, Grid) and (task.info.domain.dims or at is not None) else None
    with inputs.explained_rows() as (store, tidy, rows, key):
        among = candidates(task.eval(), store, rows, inputs.settings.start_hours, key)
        index, variables = store.index, inputs_of(task)
        count = windows or affordable(task, store, among, runs_per_window(variables, bool(index.domain.dims)))
        sample = Sample.of(task, store, among, count)
        times = index.times[among.begin].min(), index.times[among.end - 1].max()
        leads = range(1, among.spec.horizon + 1)
        attributes = {
            "period": " to ".join(map(index.time_axis.format, times)),
            "leads": " to ".join(map(index.time_axis.span, sorted({*leads[:1], *leads[-1:]}))),
            "windows": count,
            "available_windows": len(among),
            "repeats": REPEATS,
        }
        return WindowExplanation(
            importance(sample, variables),
            mean_attention(sample, cell),
            parameters(task, store, rows) if isinstance(task, HybridTask) else xr.Dataset(),
            file_attributes(task, index.synthetic, TITLE) | attributes,  # type: ignore[arg-type]
            task.info.source.domain,
            cell,
            tidy,
        )
