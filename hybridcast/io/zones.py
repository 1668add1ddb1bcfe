"""Time zones as files write them: an offset from UTC, or an abbreviation."""

import re

# These abbreviations mean one offset, in hours. IST, and outside North America CST, mean several.
ABBREVIATIONS = {
    **dict.fromkeys(("Z", "UT", "UTC", "GMT", "WET"), 0.0),
    **{"WEST": 1, "BST": 1, "CET": 1, "MEZ": 1, "CEST": 2, "MESZ": 2, "EET": 2, "EEST": 3, "SAST": 2, "EAT": 3},
    **{"NST": -3.5, "NDT": -2.5, "AST": -4, "ADT": -3, "EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7},
    **{"MDT": -6, "PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8, "HST": -10, "HDT": -9, "BRT": -3},
    **{"AWST": 8, "ACST": 9.5, "ACDT": 10.5, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13},
    **{"HKT": 8, "SGT": 8, "JST": 9, "KST": 9},
}
OFFSET = re.compile(r"(?:UTC|GMT)? ?([-+]?)(\d\d?)(?::?(\d\d))?")


def utc_offset(zone: str) -> float | None:
    """Return the seconds by which a zone such as `EST`, `+01:00`, `UTC-5` or `0:00` is ahead of UTC, if it is one."""
    zone = zone.strip().upper()
    if zone in ABBREVIATIONS:
        return 3600 * ABBREVIATIONS[zone]
    if not (found := OFFSET.fullmatch(zone)) or int(found[2]) > 14:
        return None
    seconds = 3600 * int(found[2]) + 60 * int(found[3] or 0)
    return -seconds if found[1] == "-" else seconds
