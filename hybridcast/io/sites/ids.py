"""Site ids, as data.sites lists them and as files are named for them."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.io.sites.record import Record
from hybridcast.io.tables.reader import open_lines

SiteChoice = Sequence[str] | str | None


def file_name(file: str) -> str:
    return PurePosixPath(unquote(urlsplit(file).path)).name if "://" in file else Path(file).name


def file_id(file: str) -> str:
    """Return a file's name without its suffix, or its two suffixes if it is compressed."""
    return PurePosixPath(re.sub(r"\.(gz|bz2|xz)$", "", file_name(file))).stem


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


def check_known(wanted: Collection[str] | None, known: Collection[str]) -> None:
    if unknown := sorted(set(wanted or ()).difference(known)):
        more = f" (nor {len(unknown) - 1} more of its ids)" if len(unknown) > 1 else ""
        raise UserError(
            f"data.sites names {unknown[0]}, but the files have no such site{more}. "
            + did_you_mean(unknown[0], sorted(known))
        )


def choose_files(files: Mapping[str, list[str]], sites: SiteChoice) -> dict[str, list[str]]:
    """Keep the wanted sites of a mapping from site to files."""
    wanted = wanted_sites(sites)
    check_known(wanted, files)
    return {site: files[site] for site in sorted(files if wanted is None else wanted)}


def files_by_site(files: Iterable[str], site_of: Callable[[str], str]) -> dict[str, list[str]]:
    grouped: dict[str, list[str]] = {}
    for file in files:
        grouped.setdefault(site_of(file), []).append(file)
    return grouped


def keep_wanted(records: Sequence[Record], wanted: Collection[str] | None) -> list[Record]:
    check_known(wanted, {record.site for record in records})
    return [record for record in records if wanted is None or record.site in wanted]
