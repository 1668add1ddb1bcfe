"""Telling radiation, temperature and the vapour pressure deficit from other drivers, by their names and units."""

import re
from collections.abc import Mapping

from hybridcast.data.roles import SOURCE_NAME

# Each pattern must match the start of a name, up to a separator or a digit, or else a part of a description.
RADIATION = (
    r"sw_?in|sw_?down|sw$|rg|rsds|ssrd|srad|ppfd(?!_out)|par|ghi|(global_|solar_)?rad(iation)?|solar",
    r"(incoming|downwelling|downward) short-?wave|(solar|global) radiation|photon flux",
)
TEMPERATURE = r"ta|tair|t_air|tas|t2m|tmean|temp(erature)?|air_?temp(erature)?", r"air temperature"
DEFICIT = r"vpd", r"vapou?r pressure deficit|saturation deficit"


def find_driver(
    kind: tuple[str, str], names: tuple[str, ...], attributes: Mapping[str, Mapping[str, str]]
) -> str | None:
    """Return the first of the drivers that is of this kind, if any is. Potential radiation is no measured one."""
    by_name, by_description = kind
    for name in names:
        own = attributes[name]
        description = " ".join(own.get(key, "") for key in ("long_name", "standard_name")).replace("_", " ").lower()
        named = any(re.match(rf"({by_name})(?![a-z])", each.lower()) for each in (name, own.get(SOURCE_NAME, "")))
        is_potential = "potential" in description or re.search(r"(?<![a-z])pot(?![a-z])", name.lower())
        if (named or re.search(by_description, description)) and not is_potential:
            return name
    return None
