"""Site ids, as data.sites lists them and as files are named for them, alone or as parts of one record."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np

from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.io.paths import file_id
from hybridcast.io.sites.records import Record
from hybridcast.io.tables.reader import open_lines
from hybridcast.io.tables.table import fold, position_names

log = logging.getLogger(__name__)

SiteChoice = Sequence[str] | str | None
# A period is written as 2019, 2019-06 or 20190630, or as a span of two such stamps.
STAMP = r"(?:1[89]|2[01])\d\d(?:[-_.]?[01]\d(?:[-_.]?[0-3]\d)?)?"
PERIOD = re.compile(rf"[-_. ]*(?<!\d)({STAMP})(?:(?:[-_ ]|_?to_?){STAMP})?(?!\d)")
APART = "If they are sites of their own, add data.site_column=''."


def wanted_sites(sites: SiteChoice, encoding: str = "utf-8") -> frozenset[str] | None:
    """Parse data.sites, which is a list, one id or a text file of ids. Return None if all sites are wanted."""
    if sites is None:
        return None
    ids: list[object] = list(sites) if isinstance(sites, Iterable) and not isinstance(sites, str) else [sites]
    if isinstance(sites, str | Path):
        path = Path(sites).expanduser()
        if path.is_file() or path.suffix in (".txt", ".csv") or len(path.parts) > 1:
            with open_lines(str(path), encoding) as lines:
                cells = [cell for line in lines for cell in line.partition("#")[0].split(",")]
            ids = [site for cell in cells if (site := cell.strip().strip("\"'"))]
    for given in ids:
        if not isinstance(given, str):
            raise UserError(
                f"data.sites holds {given!r}, which is not text. YAML reads an id such as 01013500 as another number, "
                "so put each id in quotes, as in sites: ['01013500'], or name a text file of ids."
            )
    if not ids:
        raise UserError(f"data.sites is {sites!r}, which gives no site. List some ids, or leave it out to read all.")
    return frozenset(str(given).strip() for given in ids)


def _check_known(wanted: Collection[str] | None, known: Collection[str]) -> None:
    if unknown := sorted(set(wanted or ()).difference(known)):
        more = f" (nor {len(unknown) - 1} more of its ids)" if len(unknown) > 1 else ""
        raise UserError(
            f"data.sites names {unknown[0]}, but the files have no such site{more}. "
            + did_you_mean(unknown[0], sorted(known))
        )


def choose_files(files: Iterable[str], site_of: Callable[[str], str], sites: SiteChoice) -> dict[str, list[str]]:
    """Group the files of the wanted sites by site."""
    wanted, grouped = wanted_sites(sites), group_files(files, site_of)
    _check_known(wanted, grouped)
    return {site: grouped[site] for site in sorted(wanted or grouped)}


def group_files(files: Iterable[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    return {name: list(group) for name, group in groupby(sorted(files, key=key), key)}


def keep_wanted(records: Sequence[Record], wanted: Collection[str] | None) -> list[Record]:
    _check_known(wanted, {record.site for record in records})
    return [record for record in records if wanted is None or record.site in wanted]


def undated_id(file: str) -> str:
    """Strip the period from a file's id: `flow_2019.csv` gives `flow`, and `2019.csv` the folder's name."""
    return PERIOD.sub("", file_id(file)).strip("-_. ") or Path(file).parent.name


def join_parts(records: Sequence[Record], chosen: Collection[str]) -> list[Record]:
    """Give one site id to records that are named after their files, if those are split by period or by variable."""
    named = [r for r in records if r.site == file_id(r.origin) and len(r.time) and r.site not in chosen]
    ids: dict[str, str] = {}
    by_name = defaultdict(list)
    for record in filter(_named_for_its_period, named):
        by_name[undated_id(record.origin)].append(record)
    for name, parts in by_name.items():
        if len({part.site for part in parts}) > 1 and _follow_each_other(parts):
            ids |= {part.site: name for part in parts}
    if ids:
        log.info(f"Files named for their periods are joined as the site {listing(sorted(set(ids.values())))}. {APART}")
    variables: dict[str, set[str]] = defaultdict(set)
    for record in named:
        shared = {"elevation", *position_names(record.available).values(), *position_names(record.available)}
        variables[ids.get(record.site, record.site)] |= {fold(name) for name in record.available if name not in shared}
    disjoint = sum(map(len, variables.values())) == len(set().union(*variables.values()))
    folders = {Path(record.origin).parent for record in named}
    if len(variables) > 1 and disjoint and len(named) == len(records) and len(folders) == 1:
        name = folders.pop().name
        ids = {record.site: name for record in named}
        log.info(f"{listing(variables)} have no variable in common, and are joined as the site {name}. {APART}")
    return [replace(record, site=ids.get(record.site, record.site)) for record in records]


def _named_for_its_period(record: Record) -> bool:
    """Tell whether the id holds the record's first year, give or take one for water years, and not a gauge number."""
    first_year = 1970 + int(np.datetime64(int(record.time.min()), "us").astype("datetime64[Y]").astype(int))
    return any(abs(int(stamp[:4]) - first_year) <= 1 for stamp in PERIOD.findall(record.site))


def _follow_each_other(parts: Sequence[Record]) -> bool:
    """Tell whether the parts are consecutive. They may overlap a little, as when a year ends with the next's start."""
    spans = sorted({part.site: (part.time.min(), part.time.max()) for part in parts}.values())
    return all(end - start <= (end - first) / 10 for (first, end), (start, _) in pairwise(spans))
