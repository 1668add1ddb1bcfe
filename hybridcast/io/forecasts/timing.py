"""Working out each forecast's issue time and lead, from its file and from the settings."""

import math
import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hybridcast.core.durations import UNIT_SECONDS, duration_seconds, format_duration
from hybridcast.core.errors import Undecided, UserError, listing
from hybridcast.core.forecast_settings import ForecastSettings
from hybridcast.core.time_axis import DAY, STANDARD, TimeAxis
from hybridcast.core.units import size_in
from hybridcast.io.named_dates import find_date
from hybridcast.io.paths import file_name

# A file's name dates its one run only if the forecasts begin and end within so many days of that date.
FIRST_DAYS, LAST_DAYS = 31, 400
# Values are taken for observations if so many distinct ones are repeated at the other leads of their times.
MIN_REPEATED = 10


class Dates(NamedTuple):
    """A column or variable of times, as seconds since 1970 that are NaN where it has none."""

    name: str
    seconds: np.ndarray


class Leads(NamedTuple):
    """A column or variable of lead times, as numbers of a `unit` that the file may not give."""

    name: str
    numbers: np.ndarray
    unit: str | None


@dataclass(frozen=True)
class Timing:
    """The times that a file gives for some forecasts. The arrays broadcast against each other.

    `date` is a column with a plain name, which could be either the issue time or the valid time.
    """

    file: str
    issue: Dates | None = None
    valid: Dates | None = None
    date: Dates | None = None
    lead: Leads | None = None
    calendar: str = STANDARD

    @property
    def states_lead(self) -> bool:
        return self.lead is not None or sum(each is not None for each in (self.issue, self.valid, self.date)) > 1

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*(each[1].shape for each in (self.issue, self.valid, self.date, self.lead) if each))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def has_several_leads(self) -> bool:
        if self.lead:
            return _distinct(self.lead.numbers) > 1
        dates = [each.seconds for each in (self.issue, self.valid, self.date) if each]
        return len(dates) > 1 and _distinct(dates[1] - dates[0]) > 1

    @property
    def has_several_runs(self) -> bool:
        if runs := self.issue or (self.valid and self.date):
            return _distinct(runs.seconds) > 1
        return self.lead is not None and self.size > _distinct(self.lead.numbers)

    def resolved(self, settings: ForecastSettings) -> tuple[np.ndarray, np.ndarray]:
        """Return the issue times and the leads in seconds, or say which key it takes to know them."""
        timing = self._completed(settings)._with_date_named(settings)
        issue, valid, lead = timing.issue, timing.valid, timing.lead
        if issue and valid:
            between = valid.seconds - issue.seconds
            if np.nanmedian(between) < 0 and np.nanmax(between) <= 0:
                raise UserError(f"{self.file}: {valid.name} comes before {issue.name}, so it holds no forecasts.")
            # A valid date without its hour can't tell the leads of one day apart.
            if not (lead and lead.unit and _distinct(lead.numbers) > _distinct(between)):
                return issue.seconds, between
        assert lead
        if issue:
            return issue.seconds, timing._offsets(issue.seconds, 1, settings)
        assert valid
        offsets = timing._offsets(valid.seconds, -1, settings)
        return valid.seconds - offsets, offsets

    def _completed(self, settings: ForecastSettings) -> "Timing":
        """Add what the file lacks, from `data.forecasts.lead` or from the date in its name."""
        dates = self.issue or self.valid or self.date
        if dates and self.states_lead:
            return self
        if dates and settings.lead:
            return replace(self, lead=Leads("data.forecasts.lead", np.array(duration_seconds(settings.lead)), "s"))
        if not self.issue and (dates or self.lead) and (named := self._date_in_name(dates)):
            return replace(self, issue=named)
        if not dates:
            raise UserError(
                f"{self.file} gives no time of issue. Add an issue_time to it, or put that in its name, as in "
                "forecast_2024-01-31T00."
            )
        steps = np.diff(np.unique(dates.seconds[np.isfinite(dates.seconds)]))
        in_name = re.findall(r"\d+[hd](?![a-z])", file_name(self.file).lower())
        guess = in_name[-1] if in_name else format_duration(int(steps.min()) if len(steps) else DAY)
        raise Undecided(
            f"{self.file} doesn't say how far ahead its forecasts are. Give the time from their issue to the time at "
            f"which they are valid, as in data.forecasts.lead={guess}, or name what holds the leads in "
            "data.forecasts.lead_column. If the file is a single run, put the time of its issue in its name.",
            {"forecasts.lead": guess},
        )

    def _date_in_name(self, valid: Dates | None) -> Dates | None:
        named = find_date(file_name(self.file))
        if named is None or named.precision != "day" or self.calendar != STANDARD:
            return None
        issue = float(np.datetime64(named.start, "s").astype(np.int64))
        if valid:
            first, last = ((extreme(valid.seconds) - issue) / DAY for extreme in (np.nanmin, np.nanmax))
            if not -1 < first <= FIRST_DAYS or last > LAST_DAYS:
                return None
        return Dates("the date in its name", np.array(issue))

    def _with_date_named(self, settings: ForecastSettings) -> "Timing":
        """Decide whether the plain `date` is the issue time or the valid time, or raise an error that asks the user."""
        if self.date is None or (self.issue and self.valid):
            return self
        if self.issue or (settings.dated_by == "valid" and not self.valid):
            return replace(self, valid=self.date)
        if self.valid or settings.dated_by == "issue":
            return replace(self, issue=self.date)
        raise Undecided(
            f"{self.file} doesn't say whether {self.date.name} is the time at which a forecast is valid, or that of "
            "its issue. Add data.forecasts.dated_by=valid or data.forecasts.dated_by=issue.",
            {"forecasts.dated_by": "valid"},
        )

    def _offsets(self, times: np.ndarray, direction: int, settings: ForecastSettings) -> np.ndarray:
        """Return the leads in seconds. Those in months depend on the `times` that they count from, or back from."""
        assert self.lead
        name, numbers, unit = self.lead
        unit = (unit or settings.lead_unit or "").strip().lower()
        if unit.startswith(("mon", "year")):
            known, numbers = np.isfinite(times + numbers), numbers * (12 if unit.startswith("year") else 1)
            starts, months = (np.nan_to_num(each).astype(np.int64) for each in np.broadcast_arrays(times, numbers))
            moved = TimeAxis(self.calendar, months=1).advance(starts, direction * months)
            return np.where(known, direction * (moved - starts), np.nan)
        if size := UNIT_SECONDS.get(unit) or size_in("s", unit or None):
            return np.round(numbers * size)
        distinct = np.unique(numbers[np.isfinite(numbers)])
        guess, other = ("d", "h") if (distinct % 3).any() and distinct.max() <= 46 else ("h", "d")
        raise Undecided(
            f"{self.file} doesn't give the unit of {name} ({listing(f'{each:g}' for each in distinct)}). Add "
            f"data.forecasts.lead_unit={guess} or data.forecasts.lead_unit={other}.",
            {"forecasts.lead_unit": guess},
        )


def _distinct(values: np.ndarray) -> int:
    return len(np.unique(values[np.isfinite(values)]))


def repeat_alike(values: np.ndarray, *keys: np.ndarray) -> tuple[bool, int]:
    """Tell whether all values that share their keys are equal, and count the distinct values that are repeated."""
    values, *labels = (each.ravel() for each in np.broadcast_arrays(values, *keys))
    order = np.lexsort(labels)
    order = order[~np.isnan(values[order])]
    shared = np.logical_and.reduce([each[order][1:] == each[order][:-1] for each in labels])
    earlier, later = values[order][:-1][shared], values[order][1:][shared]
    return bool((earlier == later).all()), len(np.unique(later))


def count_repeats(values: np.ndarray, *keys: np.ndarray) -> int:
    """Count the distinct values that occur more than once for the same keys, or return 0 if any such values differ.

    A high count shows that a column holds observations. True forecasts repeat only a few values exactly, such as 0 mm.
    """
    alike, repeated = repeat_alike(values, *keys)
    return repeated if alike else 0
