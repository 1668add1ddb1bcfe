"""Documents in a table's column, and sentence pairs on the lines of a text file."""

import csv
import unicodedata
from collections.abc import Sequence
from itertools import dropwhile

import pandas as pd

from hybridcast.core.errors import UserError
from hybridcast.io.collection import Collection, text_keys
from hybridcast.io.tables.names import named_column
from hybridcast.io.tables.reader import PARQUET_SUFFIXES, open_lines, read_table
from hybridcast.io.tables.table import Dialect


def tidied(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def of_texts(
    texts: Sequence[str], labels: Sequence[str] | None = None, groups: Sequence[str] | None = None, target: str = ""
) -> Collection:
    """A text without a group is a group of its own."""
    keys = text_keys(texts)
    shared = keys if groups is None else text_keys(group or text for group, text in zip(groups, texts, strict=True))
    return Collection(
        pd.DataFrame({"name": texts, "label": labels or "", "key": keys, "group": shared, "split": ""}), target
    )


def _columns(file: str, names: dict[str, str], encoding: str) -> dict[str, list[str]]:
    """The cells of the columns that these keys name. A cell in quotes may go over several lines."""
    if file.lower().endswith(PARQUET_SUFFIXES):
        table = read_table(file, Dialect())
        columns = {key: named_column(key, name, table.header, file) for key, name in names.items()}
        return {key: table.text(column).map(tidied).tolist() for key, column in columns.items()}
    with open_lines(file, encoding) as lines:
        body = dropwhile(lambda line: not line.strip(" \t\n,;") or line.startswith("#"), lines)
        first = next(body, "")
        delimiter = max(",;\t", key=lambda mark: len(next(csv.reader([first], delimiter=mark), [])))
        header = [tidied(cell) for cell in next(csv.reader([first], delimiter=delimiter), [])]
        rows = [row for row in csv.reader(body, delimiter=delimiter, strict=delimiter != "\t") if any(row)]
    for number, row in enumerate(rows, 1):
        if any(row[len(header) :]):
            raise UserError(
                f"{file}: row {number} has {len(row)} cells, and the header {len(header)}. "
                f"A text that holds {delimiter!r} must stand in double quotes."
            )
    places = {key: header.index(named_column(key, name, header, file)) for key, name in names.items()}
    return {key: [tidied("".join(row[place : place + 1])) for row in rows] for key, place in places.items()}


def read_documents(files: list[str], text: str, label: str | None, group: str | None, encoding: str) -> Collection:
    names = {
        key: name for key, name in {"data.inputs": text, "data.targets": label, "data.group": group}.items() if name
    }
    tables = [_columns(file, names, encoding) for file in files]
    cells = {key: [cell for table in tables for cell in table[key]] for key in names}
    return of_texts(cells["data.inputs"], cells.get("data.targets"), cells.get("data.group"), label or "")


def read_pairs(files: list[str], encoding: str) -> Collection:
    """A line has a sentence, a tab and its translation. Further cells, such as Tatoeba's credits, are not read.

    Beside files of pairs, one without any is a note on them.
    """
    tables = []
    for file in files:
        if file.lower().endswith(PARQUET_SUFFIXES):
            raise UserError(f"Sentence pairs are read from a text file, with a tab between them, not from {file}.")
        with open_lines(file, encoding) as lines:
            tables.append([[*map(tidied, line.split("\t")[:2]), ""] for line in lines if line.strip()])
    paired = [table for table in tables if any(row[1] for row in table)]
    rows = [row for table in paired or tables for row in table]
    return of_texts([row[0] for row in rows], [row[1] for row in rows], target="translation")
