"""Deciding which files belong to one site. docs/table-formats.md lists the cases."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import combinations, pairwise, takewhile
from pathlib import Path

import numpy as np

from hybridcast.core.errors import UserError, listing
from hybridcast.io.sites.labels import FLAG
from hybridcast.io.sites.records import Record
from hybridcast.io.tables.table import VALUE_WORDS, fold, keyword, position_names
from hybridcast.io.tables.workbooks import is_workbook, table_id

log = logging.getLogger(__name__)

# A period is written as 2019, 2019-06 or 20190630, or as a span of two such stamps.
STAMP = r"(?:1[89]|2[01])\d\d(?:[-_.]?[01]\d(?:[-_.]?[0-3]\d)?)?"
PERIOD = re.compile(rf"[-_. ]*(?<!\d)({STAMP})(?:(?:[-_ ]|_?to_?){STAMP})?(?!\d)")
SEPARATOR = re.compile(r"([-_. ]+)")
APART = "If they are sites of their own, add data.site_column=''."
# Copies of one series differ by less than this share of its deviation.
ROUNDING = 0.05
# From a file, as a record's origin, to the id of its site.
Ids = dict[str, str]


def undated_id(file: str) -> str:
    """Strip the period from a file's id: `flow_2019.csv` gives `flow`, and `2019.csv` the folder's name."""
    return PERIOD.sub("", table_id(file)).strip("-_. ") or _folder_id(Path(file).parent)


def _folder_id(folder: Path) -> str:
    return table_id(str(folder)) if is_workbook(folder.name) else folder.name


def phrases(name: str) -> set[str]:
    """Return every run of whole words in a name, so that `a_b` gives `a`, `b` and `a_b`."""
    parts = SEPARATOR.split(name)
    words = range(0, len(parts), 2)
    return {"".join(parts[first : last + 1]) for first in words for last in words if first <= last}


def _common_start(sequences: Sequence[Sequence[str]]) -> list[str]:
    return [items[0] for items in takewhile(lambda items: len(set(items)) == 1, zip(*sequences, strict=False))]


def _grouped(records: Iterable[Record], key: Callable[[Record], Hashable]) -> list[list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return list(groups.values())


def _variables(record: Record) -> frozenset[str]:
    """Return the variables of a record's file, but for those that describe the site."""
    position = position_names(record.available)
    of_site = ("elevation", *position, *position.values())
    return frozenset(fold(name) for name in record.available if name not in of_site)


def _measured(record: Record) -> frozenset[str]:
    """Return a record's variables without its quality flags, whose names may recur in files of other variables."""
    variables = _variables(record) - {"area"}
    return frozenset(name for name in variables if not FLAG.fullmatch(keyword(name))) or variables


def _disagree(one: Record, other: Record) -> bool:
    """Tell whether two records hold different series under one name. A few revised values don't count."""
    if not (shared := [name for name in one.series if name in other.series and fold(name) in _measured(one)]):
        return False
    _, rows, other_rows = np.intersect1d(one.time, other.time, return_indices=True)
    for name in shared:
        pairs = np.stack([one.series[name][rows], other.series[name][other_rows]])
        telling = pairs[:, ~np.isnan(pairs).any(axis=0) & pairs.any(axis=0)]  # Dry days are alike everywhere.
        if telling.size and np.median(np.abs(telling[0] - telling[1])) > ROUNDING * telling[0].std():
            return True
    return False


def _clashes(records: Sequence[Record]) -> list[tuple[Record, Record]]:
    """List pairs of records, from different files, that disagree at one site. Only neighbours in time are compared."""
    pairs = []
    for group in _grouped(records, lambda record: (record.site, frozenset(record.series))):
        by_start = sorted(group, key=lambda record: record.time.min())
        pairs += [(one, other) for one, other in pairwise(by_start) if one.origin != other.origin]
    return [pair for pair in pairs if _disagree(*pair)]


def _named_for_its_period(record: Record) -> bool:
    """Tell whether a number in the file's name is the record's first year, and not the number of a gauge.

    The number may be off by one, as the name of a water year is.
    """
    first_year = 1970 + int(np.datetime64(int(record.time.min()), "us").astype("datetime64[Y]").astype(int))
    return any(abs(int(stamp[:4]) - first_year) <= 1 for stamp in PERIOD.findall(record.site))


def _follow_each_other(parts: Sequence[Record]) -> bool:
    """Tell whether the parts are consecutive. They may overlap a little, as when a year ends with the next's start."""
    spans = sorted({part.site: (part.time.min(), part.time.max()) for part in parts}.values())
    return all(end - start <= (end - first) / 10 for (first, end), (start, _) in pairwise(spans))


def _by_period(named: Sequence[Record]) -> Ids:
    """Join files that are named for consecutive periods."""
    ids: Ids = {}
    for parts in _grouped(filter(_named_for_its_period, named), lambda record: undated_id(record.origin)):
        if len({part.site for part in parts}) > 1 and _follow_each_other(parts):
            ids |= {part.origin: undated_id(part.origin) for part in parts}
    if ids:
        sites = listing(sorted(set(ids.values())))
        log.info(f"Files named for their periods are joined as the site {sites}. {APART}")
    return ids


def _by_folder(named: Sequence[Record], chosen: Collection[str]) -> Ids:
    """Use folder names as site ids, if files of one name disagree between folders or the user asks for a folder."""
    folders = {record.origin: Path(record.origin).parents[::-1] for record in named}
    levels = []
    for one, other in _clashes(named):
        side_by_side = zip(folders[one.origin], folders[other.origin], strict=False)
        levels += [n for n, (first, second) in enumerate(side_by_side) if first.name != second.name]
    asked = [n for path in folders.values() for n, folder in enumerate(path) if _folder_id(folder) in chosen]
    if not (levels or asked):
        return {}
    level = max(levels or asked)
    ids = {file: _folder_id(path[level]) for file, path in folders.items() if level < len(path)}
    if levels and (clashes := _clashes(_renamed(named, ids))):
        one, other = clashes[0]
        raise UserError(
            f"{one.origin} and {other.origin} hold different series under one name, as do files of one name in "
            "different folders. Say what the paths mean, with data.file_pattern='{site}/{variable}.*' or "
            "'{variable}/{site}.*', name forcing products in data.product, or leave some out of data.path."
        )
    log.info(f"Each folder is read as a site: {listing(sorted(set(ids.values())))}. If not, set data.file_pattern.")
    return ids


def _distinctive_parts(names: Collection[str]) -> Ids:
    """Strip from each name the words with which all of them start or end."""
    words = {name: SEPARATOR.split(name) for name in names}
    start = len(_common_start(list(words.values()))) // 2 * 2
    end = len(_common_start([each[start:][::-1] for each in words.values()])) // 2 * 2
    return {name: "".join(each[start : len(each) - end]) for name, each in words.items()}


def _complement(records: Sequence[Record]) -> bool:
    """Tell whether files of different names have no variable in common."""
    held = [frozenset().union(*map(_measured, group)) for group in _grouped(records, lambda record: record.site)]
    return all(one.isdisjoint(other) for one, other in combinations(held, 2))


def _by_id_in_name(named: Sequence[Record], others: Sequence[Record], chosen: Collection[str]) -> Ids:
    """Join files of different variables whose names hold the same id, as `1001_flow` and `1001_rain` do."""
    kinds = [{record.site for record in kind} for kind in _grouped(named, _measured)]
    if len(kinds) + bool(others or chosen) < 2 or any(one & other for one, other in combinations(kinds, 2)):
        return {}
    distinctive = {name: part for kind in kinds if len(kind) > 1 for name, part in _distinctive_parts(kind).items()}
    stated = {*chosen, *(record.site for record in others)}
    ids = {}
    for record in named:
        words = phrases(record.site)
        own = {distinctive[record.site]} if record.site in distinctive else words.intersection(distinctive.values())
        if found := words & stated or own:
            ids[record.origin] = max(sorted(found), key=len)
    sites = _grouped([*named, *others], lambda record: ids.get(record.origin, record.site))
    joined = [site for site in sites if len({record.site for record in site}) > 1]
    if not (joined or set(chosen) & set(ids.values())) or not all(map(_complement, joined)):
        return {}
    log.info(f"Files are joined by the ids in their names, as the site {listing(sorted(set(ids.values())))}. {APART}")
    return ids


def _as_one_site(named: Sequence[Record], as_written: bool) -> Ids:
    """Join all the files as one site if no two of them have a variable in common.

    The site is named after the words that the files' names share if they lie in several folders, and otherwise after
    their folder.
    """
    groups = _grouped(named, lambda record: record.site)
    held = [frozenset().union(*map(_variables if as_written else _measured, group)) for group in groups]
    folders = {Path(record.origin).parent for record in named}
    if len(groups) < 2 or sum(map(len, held)) > len(frozenset().union(*held)) or (as_written and len(folders) > 1):
        return {}
    shared = set.intersection(*(phrases(group[0].site) for group in groups)) if len(folders) > 1 else set()
    folder = Path(*_common_start([folder.parts for folder in folders]))
    name = max(sorted(shared), key=len, default="") or _folder_id(folder) or groups[0][0].site
    parts = listing(group[0].site for group in groups)
    log.info(f"{parts} have no variable in common, and are joined as the site {name}. {APART}")
    return {record.origin: name for record in named}


def _renamed(records: Sequence[Record], ids: Ids) -> list[Record]:
    return [replace(record, site=ids.get(record.origin, record.site)) for record in records]


def _note_joined_folders(named: Sequence[Record]) -> None:
    """Log that files of one name in several folders are joined, unless the folders are named after periods."""
    for group in _grouped(named, lambda record: (record.site, _measured(record))):
        folders = sorted({Path(record.origin).parent.name for record in group})
        if len(folders) > 1 and not all(map(PERIOD.search, folders)):
            log.info(
                f"Files of one name in the folders {listing(folders)} are joined as one site. If each folder is a "
                "site, add data.file_pattern='{site}/*'."
            )
            return


def join_parts(records: Sequence[Record], chosen: Collection[str], as_written: bool) -> list[Record]:
    """Replace the site ids that came from file names by the id of the whole site that each file is a part of."""

    def is_part(record: Record) -> bool:
        return record.site == table_id(record.origin) and len(record.time) > 0 and record.site not in chosen

    named, others = [each for each in records if is_part(each)], [each for each in records if not is_part(each)]
    ids = _by_period(named)
    named = _renamed(named, ids)
    joined: Ids = {}
    if not as_written:
        unmet = set(chosen).difference(record.site for record in (*named, *others))
        joined = _by_id_in_name(named, others, unmet) or _by_folder(named, unmet)
    if not joined and not others:
        joined = _as_one_site(named, as_written)
    if not joined:
        _note_joined_folders(named)
    ids |= joined
    return [replace(each, site=ids.get(each.origin, each.site)) if is_part(each) else each for each in records]


def name_values_by_file(records: Sequence[Record]) -> list[Record]:
    """Rename each column called `value` after its file, if one site has different such columns in several files."""
    bare = {name for record in records for name in record.series if keyword(name) in VALUE_WORDS}
    clashes = _clashes([record for record in records if bare.intersection(record.series) and len(record.time)])
    if all(undated_id(one.origin) == undated_id(other.origin) for one, other in clashes):
        return list(records)

    def renamed(record: Record) -> Record:
        new = dict.fromkeys(bare, undated_id(record.origin))
        return replace(
            record,
            series={new.get(name, name): values for name, values in record.series.items()},
            attrs={new.get(name, name): attrs for name, attrs in record.attrs.items()},
            available=tuple(new.get(name, name) for name in record.available),
        )

    log.info("Values that their tables don't name are named after the files. To choose, set data.file_pattern.")
    return list(map(renamed, records))
