"""CSV files that are safe to open in a spreadsheet."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from hybridcast.core.atomic import atomically

SCORES = "scores.csv"
# A spreadsheet runs a cell that starts like this as a formula. A plain signed number is harmless.
FORMULA = re.compile(r"(?![-+]?[\d.]+(?:[eE][-+]?\d+)?$)[=+\-@\t\r]")


def as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell


def write_csv(tables: Iterable[pd.DataFrame], path: Path) -> None:
    """Write tables with the same columns one below the other. An apostrophe keeps a would-be formula as text."""
    with atomically(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        for position, table in enumerate(tables):
            text = table.select_dtypes(exclude=["number", "datetime", "timedelta", "bool"])
            safe = table.assign(**{str(name): column.map(as_text) for name, column in text.items()})
            safe.rename(columns=as_text).to_csv(file, index=False, header=position == 0)
