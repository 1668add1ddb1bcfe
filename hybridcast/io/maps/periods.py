"""The periods of maps: their stamps, which files place in many ways, and totals that run on through a forecast."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import dask.array
import numpy as np
import xarray as xr

from hybridcast.core.errors import Undecided
from hybridcast.core.periods import LENGTH, RECORDED, STAMP, time_method
from hybridcast.core.reading_rules import reading_rules
from hybridcast.core.spacing import commonest, on_the_clock
from hybridcast.core.time_axis import DAY, TimeAxis, to_seconds
from hybridcast.io.cf_times import Bounds, moved
from hybridcast.io.grib_ranges import STEP_STARTS
from hybridcast.io.maps.pieces import Piece
from hybridcast.io.maps.valid_times import floor, repeat_within, union

log = logging.getLogger(__name__)


def valid_times(pieces: Sequence[Piece]) -> np.ndarray:
    return union([(piece.field.source, piece.times) for piece in pieces if piece.times is not None])


def align_stamps(pieces: dict[str, list[Piece]]) -> dict[str, list[Piece]]:
    """Stamp all maps alike: days and months by their start, and shorter periods by their end."""
    if not reading_rules().legacy:
        pieces = {name: _alike_in_all_files(name, _with_periods(parts)) for name, parts in pieces.items()}
    return _alike_in_all_variables(pieces)


def _with_periods(pieces: list[Piece]) -> list[Piece]:
    """Stamp the pieces by the periods that their files state, and drop a forecast's empty total at step 0."""
    stated = [_by_step_ranges(piece) or _by_bounds(piece) or piece for piece in pieces]
    if not any(piece.lengths is not None and piece.lengths.any() for piece in stated):
        return [piece for piece in stated if len(piece.steps)]
    kept = [piece if piece.lengths is None else piece.only(piece.lengths > 0) for piece in stated]
    return [piece for piece in kept if len(piece.steps) and not _is_step_zero(piece)]


def _leads(piece: Piece) -> np.ndarray | None:
    """Return the lead time of each of a GRIB piece's maps, in seconds."""
    step = piece.field.dataset.variables.get("step")
    if step is None or step.dtype.kind != "m":
        return None
    leads = step.isel(piece.fixed | {piece.time_dim: piece.steps}, missing_dims="ignore").values
    return np.broadcast_to(leads.astype("timedelta64[s]").astype(np.int64), len(piece.steps))


def _is_step_zero(piece: Piece) -> bool:
    leads = _leads(piece) if piece.lengths is None else None
    return leads is not None and not leads.any()


def _by_step_ranges(piece: Piece) -> Piece | None:
    starts = piece.field.variable.encoding.get(STEP_STARTS)
    if starts is None or (leads := _leads(piece)) is None:
        return None
    return replace(piece, lengths=leads - np.array([starts.get(lead, lead) for lead in leads.tolist()]))


def _by_bounds(piece: Piece) -> Piece | None:
    dataset, method = piece.field.dataset, time_method(piece.field.variable.attrs)
    if piece.times is None or method == "point":
        return None
    times, _ = to_seconds(piece.times)
    for name, variable in dataset.variables.items():
        bounds = Bounds.of(dataset, name) if variable.dims in ((), (piece.time_dim,)) else None
        if bounds is None or len(bounds.times) <= piece.steps.max() or (bounds.times[piece.steps] != times).any():
            continue
        if (days := bounds.first_days) is not None:
            stamped = replace(piece, times=moved(piece.times, days[piece.steps] - times))
            return stamped.only(bounds.without_initial_state(piece.field.source)[piece.steps])
        starts, ends = bounds.starts[piece.steps], bounds.ends[piece.steps]
        # Bounds around each time may be nominal, as those that regridding tools give to instants are.
        is_stated = method is not None or ((times == starts) | (times == ends)).all()
        if is_stated and (not bounds.overlap or len(np.unique(bounds.starts)) < len(bounds.starts)):
            return replace(piece, times=moved(piece.times, ends - times), lengths=ends - starts)
    return None


def _alike_in_all_files(name: str, pieces: list[Piece]) -> list[Piece]:
    """Move a variable's daily or monthly maps to the start of the day or month, if their stamps differ."""
    dates = valid_times(pieces)
    times, calendar = to_seconds(dates)
    if len(times) < 3:
        return pieces
    monthly = TimeAxis(calendar, months=1)
    if np.median(np.diff(times)) > 20 * DAY and not TimeAxis.infer(times, np.diff(times), calendar).months:
        period, counts = "month", monthly.ordinals(times)
        starts = monthly.from_ordinals(counts)
    elif np.ptp(times % DAY):
        period, counts = "day", on_the_clock(times, DAY) // DAY
        starts = counts * DAY
    else:
        return pieces
    places = [dates.searchsorted(piece.times) for piece in pieces if piece.times is not None]
    # Files of two products may overlap a little. Any more, and their times are different times.
    may_overlap = all(1 < len(each) == len(np.unique(counts[each])) for each in places)
    steps = np.diff(counts)
    if np.median(steps) != 1 or np.mean(steps == 0) > (0.1 if may_overlap else 0):
        return pieces
    log.info(f"The maps of {name} stamp each {period} at different moments, so all are given its start.")
    stamps = moved(dates, starts - times)
    return [replace(piece, times=stamps[each]) for piece, each in zip(pieces, places, strict=True)]


def _alike_in_all_variables(pieces: dict[str, list[Piece]]) -> dict[str, list[Piece]]:
    """Move all stamps to the start of the month or day, if the variables stamp it at different moments.

    The CDS stamps monthly accumulations at 06:00 and the other means at 00:00. Other producers choose mid-month.
    """
    if len(pieces) < 2:
        return pieces
    all_times = valid_times([piece for parts in pieces.values() for piece in parts])
    times = {name: valid_times(parts) for name, parts in pieces.items()}
    if any(len(stamps) == len(all_times) for stamps in times.values()):
        return pieces
    for unit, period in (("M", "month"), ("D", "day")):
        if repeat_within(all_times, unit) and not any(repeat_within(stamps, unit) for stamps in times.values()):
            log.info(f"The variables stamp each {period} at different moments, so all are given its start.")
            return {
                name: [replace(piece, times=floor(piece.times, unit)) for piece in parts if piece.times is not None]
                for name, parts in pieces.items()
            }
    first = next(iter(times))
    if apart := [name for name, stamps in times.items() if _interleave(times[first], stamps)]:
        raise Undecided(
            f"{first} and {apart[0]} share no time: they start at {times[first][0]} and {times[apart[0]][0]}. Shift "
            "the times of one in its files, or name the variables that share their times in data.targets.",
            {"targets": [name for name in times if name not in apart]},
        )
    return pieces


def _interleave(first: np.ndarray, second: np.ndarray) -> bool:
    """Tell whether two sorted sets of times overlap in period but share no time."""
    return bool(first[0] < second[-1] and second[0] < first[-1]) and not len(np.intersect1d(first, second))


def of_own_periods(
    name: str, maps: dask.array.Array, attrs: Mapping[str, str], pieces: Sequence[Piece], times: np.ndarray
) -> xr.Dataset:
    """Return a Dataset of one variable's (time, y, x) maps, each of which is of the time since the one before."""
    attrs = dict(attrs)
    coords: dict[str, Any] = {}
    if not reading_rules().legacy:
        seconds, own = to_seconds(times)[0], np.isin(times, valid_times(pieces))
        if 1 < own.sum() < len(own) and np.median(np.diff(seconds[own])) > np.median(np.diff(seconds)):
            attrs[RECORDED] = f"{name}_recorded"
            coords[attrs[RECORDED]] = "time", own
        lengths = np.zeros(len(times), np.int64)
        for piece in pieces:
            if piece.lengths is not None and piece.times is not None:
                lengths[times.searchsorted(piece.times)] = piece.lengths
        if lengths.any():
            maps, lengths = since_the_last(name, maps, time_method(attrs), seconds, lengths)
            attrs |= {STAMP: "end", LENGTH: str(commonest(lengths[lengths > 0])[0])}
    return xr.Dataset({name: (("time", "y", "x"), maps, attrs)}, coords)


def since_the_last(
    name: str, maps: dask.array.Array, method: str | None, ends: np.ndarray, lengths: np.ndarray
) -> tuple[dask.array.Array, np.ndarray]:
    """Take from each total or mean the part that an earlier map with the same start has. Return the new lengths too."""
    stated = np.flatnonzero(lengths)
    starts = ends[stated] - lengths[stated]
    follows = starts[1:] == starts[:-1]
    if method not in ("sum", "mean") or not follows.any():
        return maps, lengths
    log.info(f"{name} runs on through several steps, so each is given its own part.")
    along = (-1, *[1] * (maps.ndim - 1))
    previous = np.arange(len(ends))
    previous[stated[1:][follows]] = stated[:-1][follows]
    overlaps = np.where(previous < np.arange(len(ends)), lengths[previous], 0)
    own = lengths - overlaps
    # A mean is a total over its length.
    share = np.float32(overlaps / own.clip(1) if method == "mean" else 1)
    earlier = maps[previous]
    parts = maps + (maps - earlier) * np.reshape(share, along) if method == "mean" else maps - earlier
    if method == "sum":  # Each message is packed anew, so a total that stays the same may seem to fall a little.
        parts = dask.array.where((parts < 0) & (-parts < 1e-3 * earlier), 0, parts)
    maps = dask.array.where(overlaps.reshape(along) > 0, parts, maps)
    # After a missing step, the part is of several steps.
    neighbours = np.maximum(np.append(own[stated][1:], 0), np.append(0, own[stated][:-1]))
    too_long = np.zeros(len(ends), bool)
    too_long[stated] = (own[stated] > neighbours) & (len(stated) > 2)
    if too_long.any():
        log.warning(f"{name}: {too_long.sum()} maps are left out, since the steps that they run on from are missing.")
        maps = dask.array.where(too_long.reshape(along), np.float32(np.nan), maps)
    return maps.astype(np.float32), own
