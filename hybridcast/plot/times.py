"""The starts and the leads that are drawn."""

import re
from collections.abc import Sequence

import numpy as np

from hybridcast.core.errors import UserError
from hybridcast.core.time_axis import DAY, TimeAxis
from hybridcast.inference.starts import KEYWORDS, Starts
from hybridcast.report.style import date


def is_one_day(starts: Starts, time_axis: TimeAxis) -> bool:
    """Tell whether the starts are a single date or time, which stands for one forecast, and not a period."""
    if starts in KEYWORDS or starts[0] != starts[1]:
        return False
    first, last = time_axis.period("starts", *starts)
    return last - first < DAY


def within(times: np.ndarray, starts: Starts, time_axis: TimeAxis) -> np.ndarray:
    """Return the positions of the times that lie within `starts`. For a keyword, those are all."""
    if starts in KEYWORDS:
        return np.arange(len(times))
    first, last = time_axis.period("starts", *starts)
    if not len(found := np.flatnonzero((times >= first) & (times <= last))):
        held = " to ".join(dict.fromkeys(date(time_axis, time) for time in times[[0, -1]]))
        raise UserError(f"starts=[{','.join(starts)}] holds no forecast. Those that there are start at {held}.")
    return found


def lead_steps(texts: Sequence[str], time_axis: TimeAxis) -> list[int]:
    """Count the steps of each lead, which is a number of them or a length of time. `all` names none."""
    steps = set()
    for text in set(texts) - {"all"}:
        if text.isdecimal():
            steps.add(int(text))
            continue
        seconds = time_axis.with_step("leads", re.sub(r"(?<=\d) ?d$", "D", text)).duration
        count = seconds / time_axis.duration
        if abs(count - round(count)) > 1e-3:
            raise UserError(f"leads={text} is no whole number of the forecast's steps, of {time_axis.span()}.")
        steps.add(round(count))
    return sorted(steps)


def lead_positions(texts: Sequence[str], held: np.ndarray, time_axis: TimeAxis) -> np.ndarray:
    """Return the positions of the leads among those that are `held`, in steps. If none is named, return all."""
    steps = lead_steps(texts, time_axis)
    if lacking := [step for step in steps if step not in held]:
        raise UserError(
            f"leads: the forecast has none of {time_axis.span(lacking[0])}. Its leads go from "
            f"{time_axis.span(held[0])} to {time_axis.span(held[-1])}, and a plain number counts steps."
        )
    return np.searchsorted(held, steps) if steps else np.arange(len(held))
