"""The period that a value stands for, and the attributes that record it."""

import re
from collections.abc import Mapping
from typing import Any, Literal

Stamp = Literal["start", "middle", "end"]
# A tidy Dataset has this attribute unless its files were read with `data.legacy_reading`.
PERIODS = "periods"
# These are attributes of variables. STAMP says where in its period a value's time lies, and LENGTH how many seconds
# the period has. RECORDED names the coordinate that marks a map's own times, where other maps have more times.
STAMP, LENGTH, RECORDED = "stamp", "period_seconds", "recorded_at"
# If a variable's times were converted to UTC, this attribute has the seconds by which its standard time is ahead.
UTC_OFFSET = "utc_offset"
# A tidy Dataset has this attribute if its times were cut out of a longer record, whose edges are then not the user's.
EXCERPT = "excerpt"
CELL_METHOD = re.compile(r"\b\w*time\w*: *(?:\w+: *)*(\w+)", re.IGNORECASE)
GRIB_METHODS = {"instant": "point", "accum": "sum", "avg": "mean", "max": "maximum", "min": "minimum"}


def time_method(attributes: Mapping[Any, Any]) -> str | None:
    """Return CF's word for what a file says that a variable is over time, such as `sum` or `point`.

    If the file states several, as in `time: maximum within days time: mean over days`, the last is returned.
    """
    stated = CELL_METHOD.findall(re.sub(r"\(.*?\)", "", str(attributes.get("cell_methods", ""))))
    return stated[-1].lower() if stated else GRIB_METHODS.get(attributes.get("GRIB_stepType", ""))
