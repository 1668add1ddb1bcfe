"""The step ranges of GRIB messages, which say from when a total or a mean runs. cfgrib keeps only their ends."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import xarray as xr

# The key in a variable's encoding of the start of each step's period, by its end. Both are seconds of lead time.
STEP_STARTS = "step_starts"
OVER_TIME = ("accum", "avg", "max", "min")
# ECMWF's forecasts accumulate these parameters from their start, and in GRIB 1 label them as instants.
FROM_THE_START = (142, 143, 144, 146, 147, 169, 175, 176, 177, 178, 179, 182, 205, 212, 228)
KEYS = ("paramId", "stepType", "typeOfLevel")


class Range(NamedTuple):
    start: int
    end: int
    text: str


def with_step_ranges(
    datasets: list[xr.Dataset], path: Path, reopen: Callable[[dict[str, Any]], list[xr.Dataset]]
) -> list[xr.Dataset]:
    """Record the periods of the variables that have them. `reopen` opens the messages that have certain keys.

    Where several messages end at one step, as HRRR's totals of the last hour and of all hours do, the shortest counts.
    """
    if not any(_has_periods(variable.attrs) for dataset in datasets for variable in dataset.values()):
        return datasets
    ranges = _read_ranges(path)
    result: list[xr.Dataset] = []
    for dataset in datasets:
        for name, variable in list(dataset.items()):
            key = tuple(variable.attrs.get(f"GRIB_{each}") for each in KEYS)
            if not (stated := ranges.get(key)):
                continue
            shortest = {each.end: each for each in sorted(stated, key=lambda each: each.start)}
            holders = [dataset]
            if len(shortest) < len(stated):
                texts = [each.text for each in shortest.values()]
                reopened = reopen(dict(zip(KEYS, key, strict=True)) | {"stepRange": texts})
                holders = [each[[name]] for each in reopened if name in each]
                dataset, result = dataset.drop_vars([name]), result + holders
            for holder in holders:
                holder.variables[name].encoding[STEP_STARTS] = {end: each.start for end, each in shortest.items()}
                if key[1] == "instant":
                    holder.variables[name].attrs["GRIB_stepType"] = "accum"
        result += [dataset] if dataset.data_vars else []
    return result


def _has_periods(attributes: dict[Any, Any]) -> bool:
    return attributes.get("GRIB_stepType") in OVER_TIME or attributes.get("GRIB_paramId") in FROM_THE_START


def _read_ranges(path: Path) -> dict[tuple, set[Range]]:
    """Read the headers of the messages, and return the ranges of each variable that has periods."""
    import eccodes
    from cfgrib.cfmessage import GRIB_STEP_UNITS_TO_SECONDS

    ranges = defaultdict(set)
    with path.open("rb") as stream:
        while (message := eccodes.codes_grib_new_from_file(stream, headers_only=True)) is not None:
            try:
                parameter, kind, level = (eccodes.codes_get(message, key) for key in KEYS)
                numbers = (
                    eccodes.codes_get(message, key, int) for key in ("startStep", "endStep", "stepUnits", "centre")
                )
                start, end, unit, centre = numbers
                text = eccodes.codes_get(message, "stepRange", str)
            finally:
                eccodes.codes_release(message)
            seconds = dict(enumerate(GRIB_STEP_UNITS_TO_SECONDS)).get(unit)
            unstated = centre == 98 and parameter in FROM_THE_START and start == end and kind in ("instant", "accum")
            if seconds and (kind in OVER_TIME or unstated):
                ranges[parameter, kind, level].add(Range(0 if unstated else start * seconds, end * seconds, text))
    return {key: stated for key, stated in ranges.items() if any(each.start < each.end for each in stated)}
