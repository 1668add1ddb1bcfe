"""The readers of documents in a table's column, and of sentence pairs on the lines of a text file."""

import csv
import unicodedata
from collections.abc import Sequence
from functools import partial
from itertools import dropwhile

import pandas as pd

from hybridcast.core.errors import UserError
from hybridcast.io.collection import Collection, text_keys
from hybridcast.io.tables.layout import choose_delimiter, with_header
from hybridcast.io.tables.opening import open_lines
from hybridcast.io.tables.reader import PARQUET_SUFFIXES, read_table
from hybridcast.io.tables.table import ReadOptions, named_column


def clean_text(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def text_collection(
    texts: Sequence[str], labels: Sequence[str] | None = None, groups: Sequence[str] | None = None, target: str = ""
) -> Collection:
    """Build a collection of texts. A text without a group is a group of its own."""
    keys = text_keys(texts)
    shared = keys if groups is None else text_keys(group or text for group, text in zip(groups, texts, strict=True))
    return Collection(
        pd.DataFrame({"name": texts, "label": labels or "", "key": keys, "group": shared, "split": ""}), target
    )


def _read_columns(file: str, names: dict[str, str], encoding: str) -> dict[str, list[str]]:
    """Read the column that each config key in `names` gives. A cell in quotes may span several lines."""
    if file.lower().endswith(PARQUET_SUFFIXES):
        table = read_table(file, ReadOptions())
        columns = {key: named_column(key, name, table.header, file) for key, name in names.items()}
        return {key: table.text(column).map(clean_text).tolist() for key, column in columns.items()}
    with open_lines(file, encoding) as lines:
        body = dropwhile(lambda line: not line.strip(" \t\n,;") or line.startswith("#"), lines)
        first = next(body, "")
        layout = choose_delimiter([first], ",;\t", partial(with_header, header_line=1))
        delimiter = layout.delimiter if layout else ","
        header = [clean_text(cell) for cell in next(csv.reader([first], delimiter=delimiter), [])]
        rows = [row for row in csv.reader(body, delimiter=delimiter, strict=delimiter != "\t") if any(row)]
    for number, row in enumerate(rows, 1):
        if any(row[len(header) :]):
            raise UserError(
                f"{file}: row {number} has {len(row)} cells, and the header {len(header)}. "
                f"A text that holds {delimiter!r} must stand in double quotes."
            )
    places = {key: header.index(named_column(key, name, header, file)) for key, name in names.items()}
    return {key: [clean_text(row[n]) if n < len(row) else "" for row in rows] for key, n in places.items()}


def read_documents(files: list[str], text: str, label: str | None, group: str | None, encoding: str) -> Collection:
    """Read the texts in the column `text` of each table, with their classes and groups if those are named."""
    keys = {"data.inputs": text, "data.targets": label, "data.group": group}
    names = {key: name for key, name in keys.items() if name}
    tables = [_read_columns(file, names, encoding) for file in files]
    cells = {key: [cell for table in tables for cell in table[key]] for key in names}
    return text_collection(cells["data.inputs"], cells.get("data.targets"), cells.get("data.group"), label or "")


def read_pairs(files: list[str], encoding: str) -> Collection:
    """Read lines of a sentence, a tab and its translation. Further cells, such as Tatoeba's credits, are ignored.

    A file without any pair is skipped as a note, provided that another file has pairs.
    """
    tables = []
    for file in files:
        if file.lower().endswith(PARQUET_SUFFIXES):
            raise UserError(f"Sentence pairs are read from a text file, with a tab between them, not from {file}.")
        with open_lines(file, encoding) as lines:
            cells = (line.partition("\t") for line in lines if line.strip())
            tables.append([(clean_text(sentence), clean_text(rest.partition("\t")[0])) for sentence, _, rest in cells])
    paired = [table for table in tables if any(translation for _, translation in table)]
    pairs = [pair for table in paired or tables for pair in table]
    return text_collection([pair[0] for pair in pairs], [pair[1] for pair in pairs], target="translation")
