"""The method of regridding that a variable needs, as its attributes, names and units tell."""

import re
from collections.abc import Mapping

from hybridcast.core.categories import CLASSES
from hybridcast.core.regridding.regridder import Method
from hybridcast.data.cell_methods import is_amount, is_direction, source_name
from hybridcast.data.roles import accumulates, is_rain, physical_bounds
from hybridcast.io.maps.names import short_name
from hybridcast.io.tables.table import words_of

# From cells that are over so many times finer, interpolation would pass most of them by.
MAX_THINNING = 4.1
FRACTION = re.compile(
    r"\b(frac(tion(al)?)?|\w+frac|percent(age)?|pct|(cloud|ice|snow|tree|vegetation|lake) ?(cover|conc)\w*"
    r"|clt|sftlf|sftof|sic|a ?ice|icec|snowc|tcdc)\b"
)
CLASS_WORDS = re.compile(
    r"\b(slt|tv[hl]|ptype|\w*type|land ?(cover|use)|lulc|lc|lu index|isltyp|ivgtyp|class(es|ification)?|categor\w+"
    r"|igbp|biome|k(oe|o|ö)ppen|texture|lithology|id|code|flags?|qc|qa|\w*mask)\b"
)
CLASS_UNITS = re.compile(r"|1|-|~|none|n/?a|unitless|dimensionless|.*code table.*|class\w*|categor\w+|flag", re.I)
# Such as W m-2, kg m**-2 s**-1, gC/m2/d, W/(m^2) or mm/day.
FLUX_UNITS = re.compile(r".*((?<![a-z])[kc]?m(\*\*|\^)?\(?[-−]2|/ ?\(?[kc]?m(\*\*|\^)?[2²]|m⁻²).*|mm ?[/ .] ?[a-z].*")
ALONG_THE_GRID = re.compile(r"(.*_)?([xy]_(wind|velocity|stress)|grid_(east|north)ward_\w+)")
WINDS = re.compile(r"[uv](10|100)?(_\d+)?")


def usual_method(name: str, attributes: Mapping[str, str], finer: float) -> Method:
    """Choose the method for a variable whose cells are so many times `finer` than those that it is brought onto."""
    own, units = source_name(name, attributes), attributes.get("units", "").strip()
    names = dict.fromkeys([name, own, short_name(own)])
    words = words_of(" ".join([*names, attributes.get("standard_name", ""), attributes.get("long_name", "")]))
    if "area: sum" in attributes.get("cell_methods", "") or attributes.get("standard_name") == "cell_area":
        return "sum"
    if CLASSES in attributes or ("flag_meanings" in attributes and CLASS_UNITS.fullmatch(units)):
        return "commonest"
    if FRACTION.search(words) or "lsm" in names or any(physical_bounds(each, attributes)[1] for each in names):
        return "conservative"
    if (CLASS_WORDS.search(words) and CLASS_UNITS.fullmatch(units)) or "code table" in units.lower():
        return "commonest"
    if is_direction(name, attributes):  # The mean of 350° and 10° is not 180°.
        return "nearest"
    is_total = accumulates(name, attributes) or is_amount(name, attributes)
    is_flux = "flux" in words.split() or FLUX_UNITS.fullmatch(units) or any(is_rain(each, attributes) for each in names)
    return "conservative" if is_total or is_flux or finer > MAX_THINNING else "bilinear"


def follows_the_grid(name: str, attributes: Mapping[str, str]) -> bool:
    """Tell whether a variable is the component of a vector along its grid's own x or y."""
    is_wind = attributes.get("GRIB_uvRelativeToGrid") == "1" and WINDS.fullmatch(short_name(name))
    return bool(is_wind or ALONG_THE_GRID.fullmatch(attributes.get("standard_name", "")))
