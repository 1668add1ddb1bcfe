"""Time steps in any CF calendar. Times are int64 seconds since 1970-01-01 in the data's own calendar."""

import re
from dataclasses import dataclass
from typing import Any

import cftime
import numpy as np
import pandas as pd

from hybridcast.core.errors import UserError

DAY = 86_400
WEEK = 7 * DAY
UNITS = "seconds since 1970-01-01"
STANDARD = "standard"
YEAR_DAYS = {"noleap": 365, "all_leap": 366, "360_day": 360, "julian": 365.25}
GREGORIAN_YEAR_DAYS = 365.2425
DATE = re.compile(r"(\d{1,4})(?:-(\d\d?)(?:-(\d\d?)(?:[T ](\d\d?)(?::(\d\d)(?::(\d\d))?)?)?)?)?Z?")
MONTHS = re.compile(r"(\d*) ?(MS|ME|M|mo|months?|YS|Y|y|years?)")


def to_seconds(times: np.ndarray) -> tuple[np.ndarray, str]:
    """Return the seconds and the calendar of datetime64 or cftime values."""
    if times.dtype.kind == "M":
        return (times + np.timedelta64(500, "ms")).astype("datetime64[s]").astype(np.int64), STANDARD
    calendar = times[0].calendar
    seconds = np.rint(cftime.date2num(times, UNITS, calendar)).astype(np.int64)
    return seconds, calendar if calendar in YEAR_DAYS else STANDARD


@dataclass(frozen=True)
class TimeAxis:
    """A calendar and a step, which is `seconds` long or, for monthly and yearly data, `months`."""

    calendar: str
    seconds: int = 0
    months: int = 0

    @classmethod
    def infer(cls, times: np.ndarray, differences: np.ndarray, calendar: str) -> "TimeAxis":
        """Take as the step the commonest of the `differences` between a site's neighbouring `times`."""
        lengths, counts = np.unique(differences, return_counts=True)
        step = int(lengths[counts.argmax()])
        time_axis = cls(calendar, months=1)
        if lengths[0] >= 28 * DAY:
            into_month = times - time_axis._month_starts(time_axis.ordinals(times))
            if np.ptp(into_month) <= 3 * DAY:
                return cls(calendar, months=round(12 * step / time_axis.year))
        return cls(calendar, seconds=step)

    def with_step(self, key: str, text: str) -> "TimeAxis":
        """Return the axis in this calendar whose step is written as `text`, such as `6h` or `1month`."""
        if months := MONTHS.fullmatch(text):
            return TimeAxis(self.calendar, months=int(months[1] or 1) * (12 if months[2][0] in "Yy" else 1))
        try:
            spelt = re.sub(r"^(?=\D)", "1", text.replace("H", "h"))
            spelt = re.sub(r"(?<=\d)d\b", "D", spelt)
            spelt = re.sub(r" ?(w|weeks?)$", "W", spelt)
            seconds = pd.Timedelta(spelt).total_seconds()
        except ValueError:
            seconds = 0
        if not seconds >= 1:
            raise UserError(f"{key}={text} is not a time step. Write it like 30min, 6h, 1D or 1month.")
        return TimeAxis(self.calendar, seconds=int(seconds))

    @property
    def year(self) -> float:
        return DAY * YEAR_DAYS.get(self.calendar, GREGORIAN_YEAR_DAYS)

    @property
    def stride(self) -> int:
        """Return the step in the unit of `ordinals`."""
        return self.months or self.seconds

    @property
    def ordinals_a_year(self) -> int:
        """Return the year in the unit of `ordinals`."""
        return 12 if self.months else round(self.year)

    @property
    def duration(self) -> int:
        """Return the step in seconds. A month counts as a twelfth of a year."""
        return self.seconds or round(self.months * self.year / 12)

    @property
    def steps_a_day(self) -> int:
        """Count the steps that come nearest to a day, and at least one."""
        return max(1, round(DAY / self.duration))

    @property
    def season(self) -> int:
        """Count the steps of a day or, for daily and longer steps, of a year."""
        return round((DAY if self.duration < DAY else self.year) / self.duration)

    def ordinals(self, times: np.ndarray) -> np.ndarray:
        """Convert times to whole numbers that grow by `stride` a step: seconds, or months since January 1970."""
        if not self.months:
            return times
        if self.calendar == STANDARD:
            return times.astype("datetime64[s]").astype("datetime64[M]").astype(np.int64)
        return np.vectorize(lambda date: 12 * (date.year - 1970) + date.month - 1, [np.int64])(self.dates(times))

    def from_ordinals(self, ordinals: np.ndarray) -> np.ndarray:
        return self._month_starts(ordinals) if self.months else ordinals

    def _month_starts(self, months: np.ndarray) -> np.ndarray:
        if self.calendar == STANDARD:
            return months.astype("datetime64[M]").astype("datetime64[s]").astype(np.int64)
        return np.vectorize(lambda month: self._at(1970 + month // 12, month % 12 + 1), [np.int64])(months)

    @property
    def cf_calendar(self) -> str:
        """The calendar's name in cftime and in files. The standard one here is Gregorian even before 1582."""
        return "proleptic_gregorian" if self.calendar == STANDARD else self.calendar

    def _at(self, year: int, month: int = 1, day: int = 1, hour: int = 0, minute: int = 0, second: int = 0) -> int:
        date = cftime.datetime(year, month, day, hour, minute, second, calendar=self.cf_calendar)
        return int(cftime.date2num(date, UNITS, self.cf_calendar))

    def advance(self, times: np.ndarray, steps: np.ndarray | int) -> np.ndarray:
        """Move times on by `steps` steps. Monthly stamps keep their day, and one on a month's last day stays on it."""
        if not self.months:
            return times + steps * self.seconds
        month = self.ordinals(times)
        later = month + steps * self.months
        into, left = times - self._month_starts(month), self._month_starts(month + 1) - times
        return np.where(into >= 27 * DAY, self._month_starts(later + 1) - left, self._month_starts(later) + into)

    def phases(self, times: np.ndarray) -> np.ndarray:
        """Return (..., 2): how far each time is through its day and its year, from 0 to 1."""
        return np.stack(self.phases_at(self.ordinals(times)), axis=-1)

    def phases_at(self, ordinals: Any) -> tuple[Any, Any]:
        """Return the two `phases` of times that are given as `ordinals`, in an array or in a float64 tensor."""
        year = ordinals % self.ordinals_a_year / self.ordinals_a_year
        return ordinals % DAY / DAY if self.duration < DAY else 0 * year, year

    def dates(self, times: np.ndarray) -> np.ndarray:
        """Convert times to datetime64 values or, in a model calendar, to cftime's."""
        if self.calendar == STANDARD:
            return times.astype("datetime64[s]")
        return np.asarray(cftime.num2date(times, UNITS, self.calendar))

    def period(self, key: str, first: str, last: str) -> tuple[int, int]:
        """Return the first and last second of `[first,last]`. A date covers its whole year, month, day or hour."""
        bounds = self._extent(key, first)[0], self._extent(key, last)[1]
        if bounds[0] > bounds[1]:
            raise UserError(f"{key}=[{first},{last}] ends before it starts. Give [first,last].")
        return bounds

    def _extent(self, key: str, text: str) -> tuple[int, int]:
        match = DATE.fullmatch(re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text.strip()))
        parts = [int(part) for part in match.groups() if part] if match else []
        try:
            start = self._at(*parts)
        except (TypeError, ValueError):
            raise UserError(
                f"{key}: {text} is no date in the {self.calendar} calendar. Write 2020, 2020-06 or 2020-06-30T18:00."
            ) from None
        if len(parts) > 2:
            return start, start + (DAY, 3600, 60, 1)[len(parts) - 3] - 1
        months = TimeAxis(self.calendar, months=12 if len(parts) == 1 else 1)
        return start, int(months.advance(np.array([start]), 1)[0]) - 1

    def format(self, time: Any) -> str:
        date = self.dates(np.array([time], dtype=np.int64))[0]
        text = str(date) if self.calendar == STANDARD else date.isoformat()
        return text[:10] if self.duration >= DAY and time % DAY == 0 else text[:16]

    @property
    def setting(self) -> str:
        """Return the step as `data.step` takes it, such as `6h`."""
        return self.span().replace(" ", "")

    def span(self, steps: int = 1) -> str:
        """Put the length of `steps` steps in words, such as `24 h`."""
        if self.months:
            return "1 month" if steps * self.months == 1 else f"{steps * self.months} months"
        for unit, name in (DAY, "d"), (3600, "h"), (60, "min"):
            if self.seconds % unit == 0:
                return f"{steps * self.seconds // unit} {name}"
        return f"{steps * self.seconds} s"


def on_common_clock(times: np.ndarray, calendar: str) -> np.ndarray:
    """Give each time a number that is the same for the same date in every calendar, as if all months had 31 days."""
    monthly = TimeAxis(calendar, months=1)
    months = monthly.ordinals(times)
    return months * 31 * DAY + times - monthly.from_ordinals(months)


def step_of_dates(dates: np.ndarray) -> TimeAxis | None:
    """Return the usual step between some dates, or None if fewer than two of them differ."""
    times, calendar = to_seconds(dates) if len(dates) else (np.zeros(0, int), "")
    times = np.unique(times)
    return TimeAxis.infer(times, np.diff(times), calendar) if len(times) > 1 else None
