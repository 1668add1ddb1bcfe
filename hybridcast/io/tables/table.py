"""A table's cells as text, the settings that say how to read them, and the matching of names to its headers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import pandas as pd

from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.core.units import spell_units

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


@dataclass(frozen=True)
class ReadOptions:
    """The user's settings for reading tables and station files. Each field is the `data.*` key of the same name."""

    encoding: str = "utf-8"
    delimiter: str | None = None
    header_line: int | None = None
    decimal: str | None = None
    missing_values: Sequence[str | float] = ()
    time_column: str | list[str] | None = None
    site_column: str | None = None
    date_format: str | None = None
    timezone: str | None = None
    select: Mapping[str, Any] | None = None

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

    def text(self, column: str) -> pd.Series:
        """Return a column as strings, which are empty where a cell is missing."""
        return self.cells[column].astype("string").fillna("")

    def refuse(self, cells: pd.Series, faulty: pd.Series, problem: str) -> NoReturn:
        """Raise for the first faulty cell of a column. `problem` continues a sentence about that cell."""
        line = faulty.idxmax()
        raise UserError(f"{self.file}, {self.row_word} {line}: {str(cells[line])!r} in column {cells.name} {problem}")


def bare(header: str) -> str:
    """Strip the units from a header, so that `PRCP(mm/day)` becomes `PRCP`."""
    found = WITH_UNITS.fullmatch(header.strip())
    return found[1] if found else header.strip()


def stated_units(header: str) -> str | None:
    found = WITH_UNITS.fullmatch(header.strip())
    return spell_units(found[2] or found[3]) if found and not re.fullmatch(r"column \d+", found[2] or "") else None


def fold(name: str) -> str:
    """Normalise a name so that blanks and letter case do not matter."""
    return "".join(unicodedata.normalize("NFKC", name).split()).casefold()


def keyword(header: str) -> str:
    """Reduce a header to lower-case letters and digits, for comparison with the common names of columns."""
    return re.sub(r"[\W_]+", "", bare(header).casefold())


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
        raise UserError(f"{key} is {name}, but {origin} has no such column. {did_you_mean(str(name), headers)}")
    return matched[str(name)]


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
