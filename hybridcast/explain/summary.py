"""An explanation in a few lines, for the terminal."""

import numpy as np
import xarray as xr
from rich import box
from rich.table import Table
from rich.text import Text

from hybridcast.core.errors import listing
from hybridcast.core.grid import Grid
from hybridcast.core.terminal import console
from hybridcast.explain.explanation import Explanation
from hybridcast.explain.ranking import effective, measure_of, rounded
from hybridcast.explain.time_axis import in_words
from hybridcast.report.cartography import place

MOST_TARGETS, MOST_VARIABLES = 4, 5


def print_explanation(explanation: Explanation) -> None:
    screen, importance, attributes = console(), explanation.importance, explanation.attributes
    grid = explanation.domain
    screen.print(
        f"Explained {attributes['period']}"
        + " (simulated data)" * ("simulated" in attributes)
        + f", {attributes['leads']} ahead" * bool(attributes["leads"])
        + f", on windows={attributes['windows']} drawn from {attributes['available_windows']:,}."
        + " A larger sample narrows the errors."
    )
    for position in range(min(importance.sizes["target"], MOST_TARGETS)):
        _print_ranking(importance.isel(target=position))
    if (more := importance.sizes["target"] - MOST_TARGETS) > 0:
        screen.print(f"\nThe files have the other {more} targets too.")
    if constant := importance["variable"][importance["change"].isnull().all("target")].to_numpy().tolist():
        screen.print(f"\nThe same in all these windows, so no shuffle can tell their importance: {listing(constant)}.")
    if explanation.parameters:
        _print_parameters(explanation.parameters)
    if not explanation.attention:
        screen.print("\nThis model has no attention.")
        return
    if isinstance(grid, Grid) and explanation.cell and "y" in explanation.attention.dims:
        form = "LATITUDE,LONGITUDE" if grid.geographic else "Y,X"
        screen.print(f"\nThe attention maps are for {place(grid, *explanation.cell)}. 'at=[{form}]' chooses the point.")
    screen.print(
        "\nAttention alone is no attribution: it shows where the model looks, not what changes its output. "
        "For that, go by the importance."
    )


def _print_ranking(importance: xr.Dataset) -> None:
    measure, units, rmse = measure_of(importance), importance["units"].item(), float(importance["rmse"])
    top, units = effective(importance).isel(variable=slice(MOST_VARIABLES)), f" {units}" * (units not in ("", "1"))
    state = f"RMSE {rounded(rmse)}{units}" if measure != "change" else "no observations"
    console().print(f"\nWhat matters most for {importance['target'].item()} ({state})", style="bold")
    heading = "RMSE increase" if measure != "change" else f"change of the output{units and f' [{units[1:]}]'}"
    table = Table("shuffled", box=box.SIMPLE_HEAD, show_edge=False)
    table.add_column(Text(heading))
    if top.sizes.get("lag"):
        table.add_column("strongest lag")
    for position in range(top.sizes["variable"]):
        one = top.isel(variable=position)
        value, error = float(one[measure]), float(one[f"{measure}_error"])
        amount = rounded(value) + f" ± {rounded(error, 2)}" * bool(np.isfinite(error))
        cells = [one["variable"].item(), amount + (f" ({value / rmse:+z.0%})" if rmse > 0 else "")]
        if top.sizes.get("lag") and value > 2 * error and (one["lag_change"] > 0).any():
            peak = one.isel(lag=int(one["lag_change"].argmax("lag")))
            cells.append(in_words(peak["lag"]) + " (unsure)" * (not peak["lag_change"] > 2 * peak["lag_change_error"]))
        table.add_row(*map(Text, cells))
    console().print(table if table.rows else "None of the shuffles changes the output.", soft_wrap=False)


def _print_parameters(parameters: xr.Dataset) -> None:
    kinds = {"site": "by site", "neural": "in time"}
    table = Table("", "kind", "value", "unit", "bounds", box=box.SIMPLE_HEAD, show_edge=False)
    for name, parameter in parameters.items():
        kind, unit, lower, upper = (parameter.attrs[key] for key in ("kind", "units", "lower", "upper"))
        values = " to ".join(dict.fromkeys(f"{float(each):.4g}" for each in (parameter.min(), parameter.max())))
        table.add_row(*map(Text, (str(name), kinds.get(kind, kind), values, unit, f"{lower:g} to {upper:g}")))
    console().print("\nParameters", style="bold")
    console().print(table, soft_wrap=False)
