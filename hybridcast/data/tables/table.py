"""A table's cells, before any of them is taken for a number or a date."""

from dataclasses import dataclass, field
from typing import NoReturn

import pandas as pd

from hybridcast.errors import UserError


@dataclass(frozen=True)
class Dialect:
    """What the user has said about their tables. Each field is the `data.*` key of the same name."""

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
    file: str
    # Indexed by line number. Text cells are stripped, and columns that nobody needs may be absent.
    cells: pd.DataFrame
    header: list[str]
    dialect: Dialect
    # `units` and `long_name` by column, where a row under the header or a comment gives them.
    attrs: dict[str, dict[str, str]] = field(default_factory=dict)
    # Numbers that the preamble gives for the whole table, such as its latitude.
    facts: dict[str, float] = field(default_factory=dict)
    delimiter: str | None = None
    # The decimal marks that the first rows leave no doubt about, in any column.
    decimal_marks: tuple[str, ...] = ()
    row_word: str = "line"

    def refuse(self, cells: pd.Series, faulty: pd.Series, problem: str) -> NoReturn:
        """Raise for the first faulty cell of a column. `problem` continues a sentence about that cell."""
        line = faulty.idxmax()
        raise UserError(f"{self.file}, {self.row_word} {line}: {str(cells[line])!r} in column {cells.name} {problem}")
