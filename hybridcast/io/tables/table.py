"""A table's cells as text, and the settings that say how to read them."""

from dataclasses import dataclass, field
from typing import NoReturn

import pandas as pd

from hybridcast.core.errors import UserError


@dataclass(frozen=True)
class Dialect:
    """The user's settings for reading tables. Each field is the `data.*` key of the same name."""

    encoding: str = "utf-8"
    delimiter: str | None = None
    header_line: int | None = None
    decimal: str | None = None
    missing_values: tuple[str | float, ...] = ()
    time_column: str | list[str] | None = None
    site_column: str | None = None
    date_format: str | None = None
    timezone: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise UserError(f"data.decimal is {self.decimal!r}. Set it to '.' or ','.")
        if self.delimiter not in (None, "tab", "space") and len(self.delimiter or "") != 1:
            raise UserError(f"data.delimiter is {self.delimiter!r}. Set it to one character, or to tab or space.")


@dataclass(frozen=True)
class Table:
    """A table's cells, before any of them is parsed as a number or a date."""

    file: str
    # The index is the line number. Text is stripped, and columns that nobody needs may be absent.
    cells: pd.DataFrame
    header: list[str]
    dialect: Dialect
    # A row under the header or a comment may give a column's `units` and `long_name`.
    attrs: dict[str, dict[str, str]] = field(default_factory=dict)
    # The preamble may give the site's latitude, longitude and elevation.
    facts: dict[str, float] = field(default_factory=dict)
    delimiter: str | None = None
    # These decimal marks appear unambiguously in the first rows, in any column.
    decimal_marks: tuple[str, ...] = ()
    row_word: str = "line"

    def text(self, column: str) -> pd.Series:
        """Return a column as strings, which are empty where a cell is missing."""
        return self.cells[column].astype("string").fillna("")

    def refuse(self, cells: pd.Series, faulty: pd.Series, problem: str) -> NoReturn:
        """Raise for the first faulty cell of a column. `problem` continues a sentence about that cell."""
        line = faulty.idxmax()
        raise UserError(f"{self.file}, {self.row_word} {line}: {str(cells[line])!r} in column {cells.name} {problem}")
