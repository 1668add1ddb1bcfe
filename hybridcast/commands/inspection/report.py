"""The lines that `hybridcast inspect` prints."""

import json
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from hybridcast.commands.inspection.archive_plan import ArchivePlan
from hybridcast.commands.inspection.columns import aligned, missing_share, number
from hybridcast.commands.inspection.plan import Plan
from hybridcast.commands.inspection.resampled import Resampled
from hybridcast.commands.inspection.survey import Survey, native_times
from hybridcast.core.cache import in_bytes
from hybridcast.core.categories import CLASSES, classes_of
from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import counted, listing
from hybridcast.core.points import POINTS, places_of
from hybridcast.core.trajectories import FACETS
from hybridcast.data.coverage import describe_gaps
from hybridcast.data.decoding import holds_maps, recorded_steps
from hybridcast.data.roles import available
from hybridcast.data.sample_sources import sample_source
from hybridcast.data.screening import Range
from hybridcast.data.splits import describe_fold, describe_periods
from hybridcast.data.stations import POSITION
from hybridcast.data.store import Index

# With more variables than this, one on levels takes a single row.
MAX_ROWS = 24
MAX_CLASSES = 40
MIN_NETWORK = 10  # Fewer sites are hardly a network.


def describe_files(survey: Survey, plan_notes: list[str]) -> Iterator[str]:
    resampled = Resampled.of(survey)
    yield from _place(survey)
    yield from _period(survey, resampled.index)
    if resampled.index and resampled.index.has_trajectories:
        yield from _trajectories(resampled.index)
    yield ""
    yield from aligned(_table(survey, resampled.ranges), numbers=range(2, 6))
    if survey.steps_read < (steps := survey.tidy.sizes.get("time", 0)):
        yield f"These figures and the windows below come from {survey.steps_read:,} of the {steps:,} times."
        yield "A wrong value at another time won't show here, but train checks every one."
    if notes := dict.fromkeys([*survey.notes, *_faults(survey), *resampled.notices, *plan_notes]):
        yield from ["", *(f"- {note}" for note in notes)]
    yield ""


def _place(survey: Survey) -> Iterator[str]:
    tidy = survey.tidy
    if tidy.attrs.get("simulated"):
        yield "This data is simulated."
    if not holds_maps(tidy):
        yield f"Sites:  {tidy.sizes['site']:,} ({listing(tidy['site'].to_numpy())})"
        if tidy.sizes["site"] >= MIN_NETWORK and {*POSITION} <= {*available(tidy)} and POINTS not in tidy.attrs:
            yield "        With data=points they are forecast together, and neighbours inform each other."
        return
    grid, layout = places_of(tidy), json.loads(tidy.attrs["layout"])
    if POINTS in layout:
        yield f"Mesh:   {grid}"
        yield f"        They lie along {layout[POINTS]['dim']}, and their areas come from {layout[POINTS]['areas']}."
        return
    yield f"Grid:   {grid}" + (", round the globe" if grid.periodic else "")
    if grid.geographic and layout["sheets"] and all(axis["name"] for axis in layout["axes"].values()):
        ends = (f"{axis} {tidy[axis][0]:.8g} to {tidy[axis][-1]:.8g}" for axis in grid.dims)
        yield f"        In its own coordinates, {', '.join(ends)}"


def _period(survey: Survey, index: Index | None) -> Iterator[str]:
    """Describe the steps that training gets, after `data.step`."""
    if index is None:
        yield "Period: none; nothing varies in time"
        return
    native, times = native_times(survey.tidy)
    calendar = "" if native.calendar == "standard" else f", in the {native.calendar} calendar"
    if len(times) == 1:
        yield f"Period: the single time {native.format(times[0])}{calendar}"
        return
    if not len(index.times):
        yield f"Period: none; the files hold no whole step of {index.time_axis.span()}"
        return
    lengths = np.bincount(index.site_of[index.is_own], minlength=len(index.sites))
    steps = " to ".join(dict.fromkeys(f"{length:,}" for length in (lengths.min(), lengths.max())))
    each_site = " a trajectory" if index.has_trajectories else " a site" if len(index.sites) > 1 else ""
    origin = "" if index.time_axis == native else f", from the files' steps of {native.span()}"
    yield f"Period: {index.period()}{calendar}"
    yield f"Step:   {index.time_axis.span()}; {steps} steps{each_site}{origin}"
    yield f"Gaps:   {describe_gaps(index) or 'no time step is absent'}"


def _trajectories(index: Index) -> Iterator[str]:
    """List the trajectories, with their periods and the runs that they go on from."""
    facets = [name for name in FACETS if len({each.facets.get(name) for each in index.trajectories}) > 1]
    yield f"Runs:   {len(index.sites):,} trajectories, labelled by {' and '.join(facets)}"
    rows = []
    for trajectory, span in list(zip(index.trajectories, index.site_rows(), strict=True))[:MAX_ROWS]:
        own = span.start + np.flatnonzero(index.is_own[span])
        parent = f"goes on from {trajectory.parent}" if len(own) < span.stop - span.start else ""
        rows.append([f"        {trajectory.label}", index.period(own) if len(own) else "no whole step", parent])
    yield from aligned(rows, numbers=range(0))
    if len(index.sites) > MAX_ROWS:
        yield f"        and {len(index.sites) - MAX_ROWS:,} more"


def _table(survey: Survey, by_name: dict[str, Range]) -> list[list[str]]:
    groups = defaultdict(list)
    for name in survey.variables:
        family = survey.tidy[name].attrs.get("family") if len(survey.variables) > MAX_ROWS else None
        groups[(family, True) if family else (name, False)].append(name)
    rows = [["variable", "units", "min", "mean", "max", "missing", ""]]
    for (label, _), names in groups.items():
        ranges = [by_name[name] for name in names]
        attrs = survey.tidy[names[0]].attrs
        count = sum(each.count for each in ranges)
        numbers = ["", "", ""]
        if count and CLASSES not in attrs:
            mean = sum(each.total for each in ranges) / count
            numbers = [number(n) for n in (min(each.low for each in ranges), mean, max(each.high for each in ranges))]
        about = [attrs["long_name"]] if attrs.get("long_name", label) != label else []
        if survey.variables[names[0]].valid is None:
            about.append("static")
        if CLASSES in attrs:
            about.append(f"a category for data.statics: {listing(classes_of(attrs))}")
        if len(names) > 1:
            about.append(f"{len(names)} levels, {names[0].rpartition('_')[2]} to {names[-1].rpartition('_')[2]}")
        label = label if len(names) > 1 else names[0]
        rows.append([label, attrs.get("units", ""), *numbers, missing_share(ranges), "; ".join(about)])
    return rows


def _faults(survey: Survey) -> Iterator[str]:
    tidy, variables = survey.tidy, survey.variables
    maps = holds_maps(tidy)
    steps = sum(map(len, recorded_steps(tidy))) if "time" in tidy.dims else 0
    maskable = "missing_values" in survey.data.options
    kinds: dict[str, list[str]] = defaultdict(list)
    for name, variable in variables.items():
        values = variable.screen.range
        timed = variable.valid is not None and tidy.sizes["time"] > 1
        if not values.count:
            kinds["No values at all"].append(name)
        elif CLASSES in tidy[name].attrs:
            continue
        elif values.low == values.high and (timed or maps or tidy.sizes["site"] > 1):
            kinds[f"Constant at {number(values.low)}"].append(name)
        elif timed and not variable.changes:
            kinds["Constant in time, so fit for data.statics"].append(name)
        elif variable.valid is not None and maps and (absent := steps - variable.valid.sum()):
            kinds["Whole maps are missing"].append(f"{name} (at {counted(absent, 'time')})")
        elif variable.valid is not None and not maps and (lacking := ~variable.valid.any(axis=1)).any():
            sites = tidy["site"].to_numpy()[lacking]
            kinds["Absent at some sites"].append(f"{name} ({sites[0] if len(sites) == 1 else f'{len(sites)} sites'})")
        for value, count in values.suspects().items():
            often = counted(count, "time")
            remedy = f" {variable.screen.remedy([value])} would mask it." if maskable else ""
            yield f"{name} is {value:g} {often}, far from its other values. Is it a fill value?{remedy}"
        if negative := variable.screen.negative_amounts():
            yield negative
        if wild := variable.screen.wild_values():
            yield f"Far from all other values: {listing(wild)}."
    for kind, names in kinds.items():
        yield f"{kind}: {listing(names)}."
    if survey.data.targets and (others := [name for name in available(tidy) if name not in variables]):
        how = "" if "targets" in survey.choices else " Add data.targets=null to see them all."
        yield f"The files also hold {listing(others)}.{how}"


def describe_plan(plan: Plan | ArchivePlan) -> Iterator[str]:
    index = plan.index
    rows = []
    for split, (chosen, windows) in plan.splits.items():
        rows.append([f"  {split}", describe_periods(index, chosen), counted(windows, "window"), index.which(chosen)])
    yield f"Windows of {plan.window}, at steps of {index.time_axis.span()}:"
    yield from aligned(rows, numbers=range(2, 3))
    if division := describe_fold(plan.data.split):
        yield division
    cache = plan.data.open_cache()
    yield f"Cache:  {in_bytes(plan.cache_bytes)} in {cache.folder}, whose disk has {in_bytes(cache.free)} free"
    if not cache.fits(plan.cache_bytes):
        yield "That is too little room for a new cache. Add data.cache=FOLDER on another disk, or choose less data."


def describe_samples(data: DataSettings) -> Iterator[str]:
    source = sample_source(data)
    samples = source.for_training()
    yield f"{len(samples):,} samples, in {samples.table['group'].nunique():,} groups that a split keeps whole."
    if samples.pixels is not None:
        yield "Images are read as {} band(s) of {} × {} pixels.".format(*samples.pixels.shape[1:])
    else:
        words = samples.table["name"].str.count(" ") + 1
        yield f"Texts have {words.min()} to {words.max()} words, and half of them at most {words.median():.0f}."
    splits = source.splits(samples)
    counts = pd.DataFrame({name: {"(all)": len(part)} for name, part in splits.items()})
    by_class = pd.DataFrame({name: source.class_counts(part) for name, part in splits.items()})
    if len(by_class):
        yield f"There are {len(by_class):,} classes."
        counts = pd.concat([by_class.fillna(0).astype(int).nlargest(MAX_CLASSES, "train"), counts])
    yield f"\n{counts.to_string()}"
