"""A table's cells as text, the settings that say how to read them, and the matching of names to its headers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, NoReturn

import pandas as pd

from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.core.units import spell_units
from hybridcast.io.missing import MissingValues

WITH_UNITS = re.compile(r"(.+?)[\s_]*(?:\((.+)\)|\[(.+)\])")
# Earlier words are preferred.
SITE_WORDS = (
    *("siteid", "siteno", "sitecode", "stationid", "stationsid", "gaugeid", "gageid", "basinid", "catchmentid"),
    *("locationid", "uniqueid", "site", "station", "stn", "staid", "gauge", "gage", "basin", "catchment", "location"),
    *("stationcode", "stationnumber", "stationlocation", "climateid", "numposte", "sitename", "stationname", "id"),
)
NAME_WORDS = ("sitename", "stationname", "gaugename", "gagename", "basinname", "catchmentname", "stationnm", "name")
POSITION_WORDS = {
    "latitude": ("latitude", "lat", "gaugelat", "stationlat", "locationlat"),
    "longitude": ("longitude", "lon", "long", "lng", "gaugelon", "stationlon", "locationlong"),
}


# A column of such a name gives each row's variable.
VARIABLE_WORDS = (
    *("variable", "variablename", "element", "parameter", "parametername", "param", "measure", "characteristicname"),
    *("analyte", "determinand", "determinandlabel", "pollutant", "datatype", "variablecode", "parametercode"),
)
# A column of this name holds values, but doesn't say of what.
VALUE = "value"
VALUE_WORDS = (
    *(VALUE, "values", "val", "result", "resultmeasurevalue", "resultvalue", "datavalue", "obsvalue", "reading"),
    *("measurement", "samplemeasurement", "arithmeticmean", "wert", "messwert", "valeur", "valor", "valore", "waarde"),
)
# This character stands for a byte that is not of the file's encoding.
STRAY = "\ufffd"
# Each site repeats the same few names, whose plain forms are therefore kept.
NAMES_KEPT = 4096


@dataclass(frozen=True)
class ReadOptions:
    """The user's settings for reading tables and station files. All but the last two are `data.*` keys."""

    encoding: str = "utf-8"
    delimiter: str | None = None
    header_line: int | None = None
    decimal: str | None = None
    missing_values: MissingValues | None = None
    time_column: str | list[str] | None = None
    site_column: str | list[str] | None = None
    date_format: str | None = None
    timezone: str | None = None
    select: Mapping[str, Any] | None = None
    variable_column: str | None = None
    columns: list[str] | Literal["sites"] | None = None
    sheet: str | None = None
    # No shape or code is inferred. That suits the named sources, which know their files, and `data.legacy_reading`.
    as_written: bool = True
    # The rows are samples, which need hold neither a time nor a number.
    timeless: bool = False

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
    options: ReadOptions
    # A row under the header or a comment may give a column's `units` and `long_name`.
    attrs: dict[str, dict[str, str]] = field(default_factory=dict)
    # The preamble may give the site's latitude, longitude and elevation.
    facts: dict[str, float] = field(default_factory=dict)
    delimiter: str | None = None
    # These decimal marks appear unambiguously in the first rows, in any column.
    decimal_marks: tuple[str, ...] = ()
    row_word: str = "line"
    # Where several rows were made of each line, the index is this many times the line number, plus their count.
    rows_per_line: int = 1
    # The preamble may say that a variable is stored in tenths, or has a code for a trace.
    scales: dict[str, float] = field(default_factory=dict)
    traces: dict[str, float] = field(default_factory=dict)
    # Each column has its own run of nines for a missing value.
    fills_with_nines: bool = False
    # Rows without a value may come before the record and after it, as the rest of its last year does.
    padded: bool = False
    # These attributes of every variable say what the rows' times mean.
    time_attrs: dict[str, str] = field(default_factory=dict)

    def text(self, column: str) -> pd.Series:
        """Return a column as strings, which are empty where a cell is missing."""
        return self.cells[column].astype("string").fillna("")

    def refuse(self, cells: pd.Series, faulty: pd.Series, problem: str) -> NoReturn:
        """Raise for the first faulty cell of a column. `problem` continues a sentence about that cell."""
        row = faulty.idxmax()
        place = f"{self.file}, {self.row_word} {row // self.rows_per_line}: {str(cells[row])!r} in column {cells.name}"
        raise encoding_error(place, self.options.encoding) if STRAY in place else UserError(f"{place} {problem}")


def encoding_error(subject: str, encoding: str) -> UserError:
    return UserError(
        f"{subject} is not {encoding} text. Set data.encoding, such as data.encoding=cp1252 or data.encoding=utf-16, "
        "or save the table as UTF-8."
    )


def listed(setting: str | Iterable[str] | None) -> list[str]:
    """Return the columns of a setting that names one, several or none."""
    return [str(name) for name in ([setting] if isinstance(setting, str) else setting or ()) if name != ""]


def bare(header: str) -> str:
    """Strip the units from a header, so that `PRCP(mm/day)` becomes `PRCP`."""
    found = WITH_UNITS.fullmatch(header.strip())
    return found[1] if found else header.strip()


def stated_units(header: str) -> str | None:
    found = WITH_UNITS.fullmatch(header.strip())
    return spell_units(found[2] or found[3]) if found and not re.fullmatch(r"column \d+", found[2] or "") else None


@lru_cache(maxsize=NAMES_KEPT)
def fold(name: str) -> str:
    """Normalise a name so that blanks and letter case do not matter."""
    return "".join(unicodedata.normalize("NFKC", name).split()).casefold()


@lru_cache(maxsize=NAMES_KEPT)
def keyword(header: str) -> str:
    """Reduce a header to lower-case letters and digits, for comparison with the common names of columns."""
    return re.sub(r"[\W_]+", "", bare(header).casefold())


def words_of(text: str) -> str:
    """Return a name's lower-case words, joined by single blanks."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", text)
    return " ".join(spaced.lower().split())


def plain_names(headers: Collection[str]) -> dict[str, str]:
    """Map a short name to each header: the header without its units, unless that is ambiguous."""
    uses = Counter(bare(header) for header in headers)
    return {bare(header) if uses[bare(header)] == 1 else header: header for header in headers}


def could_mean(name: str, header: str) -> bool:
    return fold(name) in (fold(header), fold(bare(header)))


def match_names(names: Iterable[str] | None, headers: Collection[str], origin: str) -> dict[str, str]:
    """Map each of `names` that exists to its header. If `names` is None, map every header."""
    if names is None:
        return plain_names(headers)
    matched = {}
    for name in names:
        loose = [header for header in headers if could_mean(name, header)]
        best = [h for h in loose if h == name] or [h for h in loose if bare(h) == name] or loose
        if len(best) > 1:
            raise UserError(f"{origin}: {name} could mean any of {listing(best)}. Write the one you want in full.")
        if best:
            matched[name] = best[0]
    return matched


def named_column(key: str, name: str, headers: Collection[str], origin: str) -> str:
    """Return the header that the config key `key` names, or refuse the name."""
    if not (matched := match_names([str(name)], headers, origin)):
        advice = " Some of these need another data.encoding." if STRAY in "".join(headers) else ""
        raise UserError(f"{key} is {name}, but {origin} has no such column. {did_you_mean(str(name), headers)}{advice}")
    return matched[str(name)]


def value_column(headers: Iterable[str]) -> str | None:
    """Return the header that only calls its cells values, if there is one."""
    by_word = {keyword(header): header for header in headers}
    return next((by_word[word] for word in VALUE_WORDS if word in by_word), None)


def name_column(headers: Iterable[str]) -> str | None:
    """Return the header that gives the sites' names in words, if there is one."""
    by_word = {keyword(header): header for header in headers}
    return next((by_word[word] for word in NAME_WORDS if word in by_word), None)


def position_names(headers: Iterable[str]) -> dict[str, str]:
    """Map `latitude` and `longitude` to the headers that give them."""
    by_word = {keyword(header): header for header in headers}
    return {
        name: by_word[word] for name, words in POSITION_WORDS.items() for word in reversed(words) if word in by_word
    }
