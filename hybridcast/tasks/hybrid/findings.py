"""What a hybrid run found: its global parameters."""

import logging
from pathlib import Path

import pandas as pd
from rich import box
from rich.table import Table
from rich.text import Text

from hybridcast.core.terminal import console
from hybridcast.core.writing import write_csv
from hybridcast.tasks.base import Task
from hybridcast.tasks.hybrid.task import HybridTask

log = logging.getLogger(__name__)
PARAMETERS = "parameters.csv"
# Of the distance between the bounds, which a learned value nears and never reaches.
AT_BOUND = 0.01


def global_parameters(task: HybridTask) -> pd.DataFrame:
    values, chosen = task.network.constants(), task.settings.physics.parameters
    rows = [
        (name, values[name].item(), task.process.parameters[name].unit, chosen[name].lower, chosen[name].upper)
        for name in task.network.global_names
    ]
    return pd.DataFrame(rows, columns=["name", "value", "unit", "lower", "upper"])


def write_parameters(task: Task, folder: Path) -> None:
    if isinstance(task, HybridTask):
        write_csv([global_parameters(task)], folder / PARAMETERS)


def print_parameters(task: Task) -> None:
    if not isinstance(task, HybridTask):
        return
    rows = global_parameters(task).to_numpy().tolist()
    table = Table("", "value", "unit", "bounds", box=box.SIMPLE_HEAD, show_edge=False)
    for name, value, unit, lower, upper in rows:
        table.add_row(Text(name), f"{value:.4g}", Text(unit), f"{lower:g} to {upper:g}")
    if rows:
        console().print("\nGlobal parameters", style="bold")
        console().print(table, soft_wrap=False)
    for name, value, _, lower, upper in rows:
        side, distance = min(("lower", value - lower), ("upper", upper - value), key=lambda pair: pair[1])
        if distance < AT_BOUND * (upper - lower):
            log.warning(
                f"{name} = {value:.4g} sits at its {side} bound, so the bound set it, not the data. Widen "
                f"physics.parameters.{name}.{side}, or look for what the process model lacks."
            )
