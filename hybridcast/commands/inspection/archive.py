"""What `hybridcast inspect` says of an archive of forecasts."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from hybridcast.commands.inspection.columns import aligned, missing_share, number
from hybridcast.commands.inspection.survey import MAX_READINGS, MAX_VALUES, with_choices
from hybridcast.core.data_settings import DataSettings
from hybridcast.core.domain import Grid
from hybridcast.core.durations import format_duration
from hybridcast.core.errors import Undecided, counted, listing
from hybridcast.core.time_axis import DAY, TimeAxis, to_seconds
from hybridcast.data.forecasts.source import ForecastSource
from hybridcast.data.roles import SOURCE_NAME
from hybridcast.data.screening import Range
from hybridcast.data.store import BLOCK_VALUES
from hybridcast.io.forecasts.parts import ISSUE, LEAD, MEMBER, SITE

GUESS = "The command guesses {}. Check that, since a wrong one shifts the forecasts in time."


@dataclass
class Archive:
    """The tidy archive. `choices` are the `data.*` keys that were needed to read it, and `notes` say why."""

    tidy: xr.Dataset
    choices: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, given: DataSettings) -> "Archive":
        """Read the archive, and again with a guess at whatever its files leave open."""
        choices: dict[str, Any] = {}
        notes: list[str] = []
        for _ in range(MAX_READINGS):
            try:
                return cls(ForecastSource(with_choices(given, choices)).read(), choices, notes)
            except Undecided as doubt:
                if doubt.choice.items() <= choices.items():
                    raise
                choices |= doubt.choice
                key, value = next(iter(doubt.choice.items()))
                ending = (
                    "What follows takes the first choice." if ".select." in key else GUESS.format(f"data.{key}={value}")
                )
                notes.append(f"{doubt} {ending}")
        return cls(ForecastSource(with_choices(given, choices)).read(), choices, notes)


def describe_archive(archive: xr.Dataset) -> Iterator[str]:
    """Describe the runs, leads, members and gaps of an archive, and the range of each variable."""
    ranges, held, read = _scan(archive)
    issued, calendar = to_seconds(archive[ISSUE].to_numpy())
    issued = issued[held | ~read] if held.any() else issued
    axis = TimeAxis.infer(issued, np.diff(issued), calendar) if len(issued) > 1 else TimeAxis(calendar, DAY)
    yield "An archive of forecasts"
    if SITE in archive.dims:
        yield f"Sites:   {archive.sizes[SITE]:,} ({listing(archive[SITE].to_numpy())})"
    else:
        yield f"Grid:    {Grid.of(archive)}"
    every = f", as a rule every {axis.span()}" if len(issued) > 1 else ""
    yield f"Issues:  {len(issued):,}, {' to '.join(dict.fromkeys(map(axis.format, issued[[0, -1]])))}{every}"
    seconds = (archive[LEAD].to_numpy() // np.timedelta64(1, "s")).tolist()
    months = np.array(seconds) / TimeAxis(calendar, months=1).duration
    # Leads of whole months have several lengths, of which each run has one.
    in_months = bool(axis.months) and months.max() > 0.5 and np.allclose(months, months.round(), atol=0.15)
    leads = (
        [f"{each:g}month" for each in np.unique(months.round())] if in_months else list(map(format_duration, seconds))
    )
    yield f"Leads:   {len(leads)} ({_ends(leads)})"
    members = list(archive[MEMBER].to_numpy()) if MEMBER in archive.dims else []
    yield f"Members: {len(members)} ({_ends(members)})" if members else "Members: none"
    yield f"Gaps:    {_gaps(issued, axis)}"
    rows = [["forecast", "units", "min", "mean", "max", "missing", ""]]
    for name, found in ranges.items():
        attrs = archive[name].attrs
        numbers = [number(n) for n in (found.low, found.total / found.count, found.high)] if found.count else [""] * 3
        own = attrs.get(SOURCE_NAME, name)
        about = [f"forecasts {name}"] if own != name else []
        about += ["members"] if MEMBER in archive[name].dims else []
        about += [attrs["long_name"]] if "long_name" in attrs else []
        rows.append(
            [own, attrs.get("units", ""), *numbers, "" if in_months else missing_share([found]), "; ".join(about)]
        )
    yield from ["", *aligned(rows, numbers=range(2, 6))]
    if not read.all():
        yield f"These figures come from {read.sum():,} of the runs."
    yield ""


def _ends(labels: list[str]) -> str:
    return ", ".join(labels) if len(labels) <= 8 else f"{labels[0]}, {labels[1]} ... {labels[-1]}"


def _gaps(issued: np.ndarray, axis: TimeAxis) -> str:
    between = np.diff(issued)
    if not (gaps := between > 1.5 * axis.duration).any():
        return "none"
    lacking = int((np.rint(between[gaps] / axis.duration) - 1).sum())
    first, last = map(axis.format, issued[between.argmax() :][:2])
    extent = f"{counted(int(gaps.sum()), 'gap')}, of {counted(lacking, 'run')} in all"
    return f"{extent}. The longest is from {first} to {last}."


def _scan(archive: xr.Dataset) -> tuple[dict[str, Range], np.ndarray, np.ndarray]:
    """Return each variable's range, and mark the runs that have a value, and those that were read."""
    runs = archive.sizes[ISSUE]
    run_size = sum(variable.size for variable in archive.values()) // runs
    chosen = np.unique(np.linspace(0, runs - 1, min(runs, max(1, MAX_VALUES // run_size))).astype(int))
    ranges, held = {str(name): Range() for name in archive}, np.zeros(runs, bool)
    for block in np.array_split(chosen, min(len(chosen), 1 + len(chosen) * run_size // BLOCK_VALUES)):
        for name, found in ranges.items():
            values = (
                archive[name].isel({ISSUE: block}).compute(scheduler="synchronous").transpose(ISSUE, ...).to_numpy()
            )
            found.add(values)
            held[block] |= ~np.isnan(values).reshape(len(block), -1).all(axis=1)
    return ranges, held, np.isin(np.arange(runs), chosen)
