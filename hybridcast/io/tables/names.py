"""The matching of the names that a user asks for to a table's headers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable

from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.core.units import spell_units

WITH_UNITS = re.compile(r"(.+?)[\s_]*(?:\((.+)\)|\[(.+)\])")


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
