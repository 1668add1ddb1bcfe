"""Telling from their names which of a file's variables are worth forecasting."""

import re
from collections.abc import Mapping

from hybridcast.data.roles import is_discharge
from hybridcast.io.tables.table import words_of

# Each pattern is matched against a name's lower-case words, joined by single blanks.
ABOUT_OTHERS = r"\b(qc|qn|qa|flags?|cd|code|quality|id|status|mask|err(or)?|uncertainty|std|stdev|stddev)\b"
CALENDAR = (
    r"((water|hydro\w*|calendar|decimal|julian|fiscal|iso) ?)?"
    r"(year|yr|month|mon|week|day|date|hour|minute|season|quarter)"
    r"|(day|week|month|hour|time) ?of ?\w+|doy|dow|jday|yday|wy|julian|weekday|g?time( ?stamp)?|is day"
)
COUNTS = r"index|unnamed \d+|rec(ord)?( ?(no|num|number))?|stn|n|n ?obs|ndays|(n|num|number of) .*|(obs|sample) count"
POSITION = r"lat(itude)?|lon(g|gitude)?|elev(ation)?|alt(itude)?|(sensor|instrument|station) (height|depth|elevation)"
HOUSEKEEPING = (
    r"\b(batt?\w?|battery\w*|volts?|voltage|vbat\w*|logger\w*|ptemp|panel temp\w*|rssi|snr|signal|serial|firmware"
    r"|uptime|diag\w*|(internal|enclosure|cpu) temp\w*)\b"
)
RESPONSES = r"\b(stage|level|head|inflow|soil moisture|load|demand|power)\b"
# What a station most often exists to measure.
USUAL_TARGETS = re.compile(
    r"\b(discharge|streamflow|flow|runoff|q|qobs|stage|level|head|precip\w*|prcp|rain\w*|temp\w*|t(mean|avg|max|min)|nee)\b"
)


def is_measurement(name: str, attributes: Mapping[str, str]) -> bool:
    """Tell a measurement from a flag, a part of the date, a count, a position or a logger's own state."""
    words = words_of(name)
    if not words or attributes.get("units") == "hhmm" or re.fullmatch(f"{CALENDAR}|{COUNTS}|{POSITION}", words):
        return False
    return not re.search(f"{ABOUT_OTHERS}|{HOUSEKEEPING}", words)


def is_usual_target(name: str) -> bool:
    return bool(USUAL_TARGETS.search(words_of(name)))


def is_response(name: str, attributes: Mapping[str, str]) -> bool:
    """Tell whether a variable is one that follows the weather, such as a river's flow or level."""
    return is_discharge(name, attributes) or bool(re.search(RESPONSES, words_of(name)))
