"""Site ids, as data.sites lists them and as files are named for them."""

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import groupby
from pathlib import Path

from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.io.sites.records import Record
from hybridcast.io.tables.opening import open_lines

SiteChoice = Sequence[str] | str | None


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
