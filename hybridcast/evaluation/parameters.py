"""A hybrid's global parameters in words, for the terminal and the report."""

import logging
import math
from collections.abc import Iterator

from hybridcast.core.errors import listing
from hybridcast.core.terminal import print_table
from hybridcast.tasks.base import Task
from hybridcast.tasks.hybrid.parameters import AT_BOUND, Parameters
from hybridcast.tasks.intervals.jackknife import LEVEL

log = logging.getLogger(__name__)
INTERVAL = f"{LEVEL:.0%} interval"


def parameter_table(network: Parameters) -> tuple[list[str], list[list[str]]]:
    """Return the headings and rows. A value and its interval have the decimals that show the interval's width."""
    intervals, rows = network.current_intervals, []
    for name, value, unit, lower, upper in network.global_table().iloc[:, :5].to_numpy().tolist():
        cells = [f"{value:.4g}"]
        if interval := intervals.get(name):
            decimals = min(max(1 - math.floor(math.log10(max(interval.upper - interval.lower, 1e-12))), 0), 8)
            cells = [f"{value:.{decimals}f}", f"{interval.lower:.{decimals}f} to {interval.upper:.{decimals}f}"]
        rows.append([name, *cells, unit, f"{lower:g} to {upper:g}"])
    return ["parameter", "value", *([INTERVAL] if intervals else []), "unit", "bounds"], rows


def interval_warnings(network: Parameters) -> Iterator[str]:
    """Say which parameters can't be told apart, once for each such set, and which the data says nothing of."""
    named = set()
    for name, interval in network.current_intervals.items():
        others, chosen = interval.confounded_with, network.chosen[name]
        fixing = f"physics.parameters.{name}.kind=fixed"
        if others and others[0] in network.predicted_names:
            yield (
                f"{name} can't be told apart from {listing(others)}: the network can take over nearly all of its "
                f"effect. Give the network other predictors, or hold {name} at its default with {fixing}."
            )
        elif others and (together := frozenset([name, *others])) not in named:
            named.add(together)
            yield (
                f"{name} can hardly be told apart from {listing(others)}: a change of one is made up by the other. "
                f"Add data in which their effects differ, or hold one at its default, as with {fixing}."
            )
        elif not others and (interval.lower, interval.upper) == (chosen.lower, chosen.upper):
            yield f"The data doesn't narrow {name} down within its bounds. To hold it at its default, add {fixing}."


def print_parameters(task: Task) -> None:
    """Show a hybrid model's global parameters, and warn of those that the data has not settled."""
    network = task.network
    if not isinstance(network, Parameters) or not network.global_names:
        return
    print_table(*parameter_table(network), "Global parameters")
    for name, value, _, lower, upper in network.global_table().iloc[:, :5].to_numpy().tolist():
        if min(value - lower, upper - value) < AT_BOUND * (upper - lower):
            side = "lower" if value - lower <= upper - value else "upper"
            log.warning(
                f"{name} = {value:.4g} sits at its {side} bound, so the bound set it, not the data. Widen "
                f"physics.parameters.{name}.{side}, or look for what the process model lacks."
            )
    for warning in interval_warnings(network):
        log.warning(warning)
