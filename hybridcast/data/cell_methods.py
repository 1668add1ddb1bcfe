"""Telling from a variable's attributes, name and units how it aggregates over time: as a total, a mean and so on."""

import re
from collections.abc import Mapping

from hybridcast.core.data_settings import Coarsening
from hybridcast.core.periods import STAMP, time_method
from hybridcast.core.time_axis import DAY, TimeAxis
from hybridcast.core.units import Conversion, rescaling
from hybridcast.data.roles import ACCUMULATED, COARSE, SOURCE_NAME, accumulates
from hybridcast.io.maps.names import short_name
from hybridcast.io.sites.products import without_product
from hybridcast.io.tables.table import words_of

CF_WORDS: dict[Coarsening, str] = {
    "instant": "point",
    "mean": "mean",
    "sum": "sum",
    "min": "minimum",
    "max": "maximum",
    "direction": "mean",
}
STATED: dict[str | None, Coarsening] = {word: method for method, word in reversed(CF_WORDS.items())}
FALLEN = (
    r"pr[eé]cip(?!itable)\w*|prcp|prec|apcp|rain(fall)?"
    r"|niederschlag\w*|pluie|lluvia|neerslag|chuva|pioggia|nedbør\w*|nederbörd\w*"
)
# These words name an amount only beside a unit of depth, and the abbreviations only in the variable's own name.
AMOUNT = re.compile(rf"\b({FALLEN}|showers|snowfall|(snow)?melt|irrigation|evap\w*|runoff|discharge|streamflow)\b")
# P-1 is a piezometer.
ABBREVIATED = re.compile(r"\b(p(?! \d+\b)|pr|pre|pcp|ppt|tp|rr|[pa]?et[0oap]?|pe)\b")
NO_AMOUNT = re.compile(
    r"\b(rate|intensity|anom\w*|(max|min)(imum)?|std|sd|error|deficit|level|stage|storage|elevation)\b"
)
PLAIN_RAIN = re.compile(
    rf"((total|hourly|daily) )?({FALLEN}|pcp|ppt|rr|p mm)( (mm|sum|total|tot|amount|in|inch|inches|\d+h))*"
)
SPAN = re.compile(r"\b(\d+) ?(min|h|d)(?:s|r|rs|ours?|ays?|utes?)?\b")
SECONDS = {"min": 60, "h": 3600, "d": DAY}
DIRECTION = re.compile(r"\b(direction|dir|\w*(wind|wave|w)dir\w*|wd\d*|mwd|dd|drct|\w*richtung|heading|bearing)\b")
SPREAD = re.compile(r"\b(sd\d?|std\w*|sig\w*|spread\w*|deviation|width|qc|flag)\b")
EXTREMES: dict[Coarsening, re.Pattern[str]] = {
    "max": re.compile(r"^t(as)?max$|\bmax(imum)?\b"),
    "min": re.compile(r"^t(as)?min$|\bmin(imum)?\b"),
}
ANOMALY = re.compile(r"anomal|\b(anoms?|ssta)\b")
MINUTES = re.compile(r"(\d|\b(per|in|l|mm|m3|sun|sunshine|duration|time)) min\b")


def source_name(name: str, attributes: Mapping[str, str]) -> str:
    """Return what a variable's files call it."""
    return without_product(attributes.get(SOURCE_NAME, name.removeprefix(COARSE)), attributes)


def _descriptions(name: str, attributes: Mapping[str, str]) -> str:
    """Return a variable's names as lower-case words."""
    names = source_name(name, attributes), attributes.get("standard_name", ""), attributes.get("long_name", "")
    return words_of(" ".join(map(str, names)))


def unit_change(name: str, given: Mapping[str, str], wanted: Mapping[str, str]) -> Conversion | None:
    """Return the conversion between the units in two sets of attributes. Anomalies of temperature get no offset."""
    change = rescaling(str(given["units"]), str(wanted["units"]))
    is_difference = any(
        ANOMALY.search(_descriptions(name, each)) or each.get("units_metadata") == "temperature: difference"
        for each in (given, wanted)
    )
    return Conversion(change.scale) if change and is_difference else change


def is_amount(name: str, attributes: Mapping[str, str]) -> bool:
    """Tell whether the name and units are those of a depth of water that fell, evaporated or ran off."""
    own, words = words_of(source_name(name, attributes)), _descriptions(name, attributes)
    if not (units := attributes.get("units")):
        return bool(PLAIN_RAIN.fullmatch(own))
    if not (AMOUNT.search(words) or ABBREVIATED.search(own)) or NO_AMOUNT.search(SPAN.sub("", words)):
        return False
    return any(rescaling(units, depth) for depth in ("mm", "kg m-2"))


def is_direction(name: str, attributes: Mapping[str, str]) -> bool:
    words, units = _descriptions(name, attributes), attributes.get("units", "").lower()
    if not units:
        words = words_of(source_name(name, attributes))
        return bool(
            re.search(r"(wind|wave) ?(dir|deg|richtung)|^(wdir|drct|vindriktning)$", words)
        ) and not SPREAD.search(words)
    in_degrees = re.fullmatch(r"°|(decimal )?(deg(rees?)?|grad)[ _]?(t|true|n|north|from north)?", units)
    return bool(in_degrees and DIRECTION.search(words)) and not SPREAD.search(words)


def is_other_direction(name: str, attributes: Mapping[str, str]) -> bool:
    """Tell whether a variable is named as a direction, but is in radians, tens of degrees or unknown units."""
    words = words_of(source_name(name, attributes))
    named = re.search(r"\bdir(ection)?\b|^(wd|dd)$", words) and not SPREAD.search(words)
    units = attributes.get("units", "").lower()
    return bool(named and re.fullmatch(r"|rad\w*|.+deg\w*", units)) and not is_direction(name, attributes)


def known_method(name: str, attributes: Mapping[str, str], step: TimeAxis) -> Coarsening | None:
    """Return whether a variable is a sum, mean, extreme or instant over its `step`, or None if nothing says."""
    stated = STATED.get(time_method(attributes))
    if accumulates(name.removeprefix(COARSE), attributes):
        return "sum"
    if stated or not is_amount(name, attributes):
        return stated
    # The totals of the last 24 hours overlap, if they are given more often.
    span = SPAN.search(_descriptions(name, attributes))
    return None if span and int(span[1]) * SECONDS[span[2]] > step.duration else "sum"


def is_named_cumulative(name: str, attributes: Mapping[str, str]) -> bool:
    return bool(re.search(r"\b(cum|accum|running|today|since|ytd)", words_of(source_name(name, attributes))))


def default_method(name: str, attributes: Mapping[str, str], step: TimeAxis, samples_maps: bool) -> Coarsening:
    """Return how to coarsen a variable in time. With `samples_maps`, instantaneous values are sampled, not averaged."""
    method = known_method(name, attributes, step)
    if method in (None, "instant") and samples_maps and STAMP not in attributes:
        return "instant"
    if method is None:
        words = MINUTES.sub("", words_of(source_name(name, attributes)))
        method = next((extreme for extreme, pattern in EXTREMES.items() if pattern.search(words)), None)
    # A month's Tmax is the mean of its days' maxima.
    if method == "sum" or (method in EXTREMES and step.duration < DAY):
        return method
    return "mean"


def has_era5_name(name: str, attributes: Mapping[str, str]) -> bool:
    """Tell whether a variable is one of ERA5's totals. A gauge's `runoff` or `snowfall` in mm shares only its name."""
    name = source_name(name, attributes)
    if short_name(name) not in ACCUMULATED or not accumulates(name, attributes):
        return False
    return name not in ("runoff", "snowfall", "evaporation") or attributes.get("units", "mm") != "mm"


def known_stamp(name: str, attributes: Mapping[str, str], step: TimeAxis) -> str | None:
    """Return where in its period a value's time lies, or None. GRIB and ERA5 stamp sub-daily periods at their end."""
    if STAMP in attributes:
        return attributes[STAMP]
    of_grib = attributes.get("GRIB_stepType") in ("accum", "avg", "max", "min")
    return "end" if step.duration < DAY and (of_grib or has_era5_name(name, attributes)) else None
