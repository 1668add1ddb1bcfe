"""Column names: their units, and which of them a user means."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable

from hybridcast.errors import UserError, did_you_mean, listing
from hybridcast.units import spell_units

WITH_UNITS = re.compile(r"(.+?)[\s_]*(?:\((.+)\)|\[(.+)\])")


def bare(header: str) -> str:
    """`PRCP(mm/day)` is `PRCP`."""
    found = WITH_UNITS.fullmatch(header.strip())
    return found[1] if found else header.strip()


def stated_units(header: str) -> str | None:
    found = WITH_UNITS.fullmatch(header.strip())
    return spell_units(found[2] or found[3]) if found and not re.fullmatch(r"column \d+", found[2] or "") else None


def fold(name: str) -> str:
    return "".join(unicodedata.normalize("NFKC", name).split()).casefold()


def keyword(header: str) -> str:
    """The form in which a header is looked up among the usual names of time and site columns."""
    return re.sub(r"[\W_]+", "", bare(header).casefold())


def plain_names(headers: Collection[str]) -> dict[str, str]:
    """Map each header's shortest name that is unique to the header."""
    uses = Counter(bare(header) for header in headers)
    return {bare(header) if uses[bare(header)] == 1 else header: header for header in headers}


def could_mean(name: str, header: str) -> bool:
    return fold(name) in (fold(header), fold(bare(header)))


def match_names(names: Iterable[str] | None, headers: Collection[str], origin: str) -> dict[str, str]:
    """Map the asked names that exist to their headers. None asks for all."""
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
    """The header that a config key names."""
    if not (matched := match_names([str(name)], headers, origin)):
        raise UserError(f"{key} is {name}, but {origin} has no such column. {did_you_mean(str(name), headers)}")
    return matched[str(name)]
