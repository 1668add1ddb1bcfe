"""A survey and a plan, in words."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from hybridcast.commands.inspection.plan import Plan
from hybridcast.commands.inspection.survey import Survey, changed
from hybridcast.core.cache import Cache, in_bytes
from hybridcast.core.domain import Grid
from hybridcast.core.errors import listing
from hybridcast.core.time_axis import DAY, TimeAxis, to_seconds
from hybridcast.data.decoding import Decoder, holds_maps, native_time_axis
from hybridcast.data.roles import Roles, available
from hybridcast.data.screening import Range, describe_gaps

# With more variables than this, one on levels takes a single row.
MOST_ROWS = 24


def report(found: Survey, plan: Plan) -> Iterator[str]:
    yield from _place(found)
    yield from _period(found)
    yield ""
    yield from _aligned(_table(found), numbers=range(2, 6))
    if found.steps_read < (steps := found.tidy.sizes.get("time", 0)):
        yield f"These figures and the windows below come from {found.steps_read:,} of the {steps:,} times."
        yield "A wrong value at another time won't show here, but train checks every one."
    if notes := [*found.notes, *_faults(found), *plan.notes * (not plan.obstacle)]:
        yield from ["", *(f"- {note}" for note in notes)]
    yield ""
    yield from _training(found, plan)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _place(found: Survey) -> Iterator[str]:
    tidy = found.tidy
    if tidy.attrs.get("simulated"):
        yield "This data is simulated."
    if holds_maps(tidy):
        grid = Grid.of(tidy)
        yield f"Grid:   {grid}" + ", round the globe" * grid.periodic
    else:
        yield f"Sites:  {tidy.sizes['site']:,} ({listing(tidy['site'].to_numpy())})"


def _period(found: Survey) -> Iterator[str]:
    """As the files have it, before `data.step`."""
    tidy = found.tidy
    if not tidy.sizes.get("time"):
        yield "Period: none; nothing varies in time"
        return
    native = native_time_axis(tidy, fallback=TimeAxis("standard", DAY))
    calendar = f", in the {native.calendar} calendar" * (native.calendar != "standard")
    if tidy.sizes["time"] == 1:
        yield f"Period: the single time {native.format(to_seconds(tidy['time'].to_numpy())[0][0])}{calendar}"
        return
    as_they_are = changed(found.data, {"step": None, "finest_step": None, "quality": {}})
    index = Decoder(tidy, Roles(()), as_they_are, native).index
    if not len(index.times):
        return
    first, last = native.format(index.times.min()), native.format(index.times.max())
    lengths = np.bincount(index.site_of, minlength=len(index.sites))
    steps = " to ".join(dict.fromkeys(f"{length:,}" for length in (lengths.min(), lengths.max())))
    yield f"Period: {first} to {last}{calendar}"
    yield f"Step:   {native.span()}; {steps} steps" + " a site" * (len(index.sites) > 1)
    yield f"Gaps:   {describe_gaps(index) or 'none'}"


def _table(found: Survey) -> list[list[str]]:
    groups = defaultdict(list)
    for name in found.variables:
        family = found.tidy[name].attrs.get("family") if len(found.variables) > MOST_ROWS else None
        groups[(family, True) if family else (name, False)].append(name)
    rows = [["variable", "units", "min", "mean", "max", "missing", ""]]
    for (label, _), names in groups.items():
        ranges, attrs = [found.variables[name].range for name in names], found.tidy[names[0]].attrs
        count = sum(each.count for each in ranges)
        numbers = ["", "", ""]
        if count:
            mean = sum(each.total for each in ranges) / count
            numbers = [_number(n) for n in (min(each.low for each in ranges), mean, max(each.high for each in ranges))]
        about = [attrs.get("long_name", "")] * (attrs.get("long_name", label) != label)
        about += ["static"] * (found.variables[names[0]].held is None)
        about += [f"{len(names)} levels, {_level(names[0])} to {_level(names[-1])}"] * (len(names) > 1)
        label = label if len(names) > 1 else names[0]
        rows.append([label, attrs.get("units", ""), *numbers, _share(ranges), "; ".join(about)])
    return rows


def _level(name: str) -> str:
    return name.rpartition("_")[2]


def _number(value: float) -> str:
    value += 0.0  # No minus before a zero.
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e7 else f"{value:.4g}"


def _share(ranges: list[Range]) -> str:
    """Only none is 0%, and only all is 100%."""
    percent = 100 * sum(each.missing for each in ranges) / len(ranges)
    return "<0.1%" if 0 < percent < 0.1 else ">99.9%" if 99.9 < percent < 100 else f"{round(percent, 1):g}%"


def _aligned(rows: list[list[str]], numbers: range) -> Iterator[str]:
    """Unlike a table of rich's, this never cuts a name short to fit the terminal."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = [cell.rjust(widths[k]) if k in numbers else cell.ljust(widths[k]) for k, cell in enumerate(row)]
        yield "  ".join(cells).rstrip()


def _faults(found: Survey) -> Iterator[str]:
    tidy, variables, maps = found.tidy, found.variables, holds_maps(found.tidy)
    several_times, several_places = tidy.sizes.get("time", 0) > 1, maps or tidy.sizes["site"] > 1
    remedy = " data.missing_values would mask it, in every variable." * ("missing_values" in found.data.options)
    kinds: dict[str, list[str]] = defaultdict(list)
    for name, variable in variables.items():
        values, timed = variable.range, variable.held is not None and several_times
        if not values.count:
            kinds["No values at all"].append(name)
        elif values.low == values.high and (timed or several_places):
            kinds[f"Constant at {_number(values.low)}"].append(name)
        elif timed and not variable.changes:
            kinds["Constant in time, so fit for data.statics"].append(name)
        elif variable.held is not None and maps and not variable.held.all():
            kinds["Whole maps are missing"].append(f"{name} (at {_count((~variable.held).sum(), 'time')})")
        elif variable.held is not None and not maps and (lacking := ~variable.held.any(axis=1)).any():
            sites = tidy["site"].to_numpy()[lacking]
            kinds["Absent at some sites"].append(f"{name} ({sites[0] if len(sites) == 1 else f'{len(sites)} sites'})")
        for value, count in values.suspects().items():
            yield f"{name} is {value:g} {_count(count, 'time')}, far from its other values. Is it a fill value?{remedy}"
        if wild := variable.screen.wild_values():
            yield f"Far from all other values: {listing(wild)}."
    for kind, names in kinds.items():
        yield f"{kind}: {listing(names)}."
    if found.data.targets and (others := [name for name in available(tidy) if name not in variables]):
        how = " Add data.targets=null to see them all." * ("targets" not in found.choices)
        yield f"The files also hold {listing(others)}.{how}"


def _training(found: Survey, plan: Plan) -> Iterator[str]:
    if plan.obstacle or plan.index is None:
        yield f"These files can't be trained on as they are. {plan.obstacle}"
        return
    index, rows = plan.index, []
    for split, (chosen, windows) in plan.splits.items():
        times, sites = index.times[chosen], len(np.unique(index.site_of[chosen]))
        period = f"{index.time_axis.format(times.min())} to {index.time_axis.format(times.max())}"
        where = f"at {sites} of the sites" * (sites < len(index.sites))
        rows.append([f"  {split}", period, _count(windows, "window"), where])
    yield f"Windows of {plan.window}, at steps of {index.time_axis.span()}:"
    yield from _aligned(rows, numbers=range(2, 3))
    cache = Cache.at(found.data.cache, found.data.keep_free_gb)
    yield f"Cache:  {in_bytes(plan.cache_bytes)} in {cache.folder}, whose disk has {in_bytes(cache.free)} free"
    if not cache.fits(plan.cache_bytes):
        yield "That is too little room for a new cache. Add data.cache=FOLDER on another disk, or choose less data."
