"""The joining of files that hold parts of one site's record, though each has a name of its own."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from hybridcast.core.errors import listing
from hybridcast.io.sites.ids import file_id
from hybridcast.io.sites.record import Record
from hybridcast.io.sites.tabular import position_names
from hybridcast.io.tables.names import fold

log = logging.getLogger(__name__)

# A period is written as 2019, 2019-06 or 20190630, or as a span of two such stamps.
STAMP = r"(?:1[89]|2[01])\d\d(?:[-_.]?[01]\d(?:[-_.]?[0-3]\d)?)?"
PERIOD = re.compile(rf"[-_. ]*(?<!\d)({STAMP})(?:(?:[-_ ]|_?to_?){STAMP})?(?!\d)")
APART = "If they are sites of their own, add data.site_column=''."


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
