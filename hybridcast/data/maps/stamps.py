"""Variables that stamp the same month or day at different moments of it."""

import logging
from dataclasses import replace

import numpy as np

from hybridcast.data.maps import valid_times
from hybridcast.data.maps.pieces import Piece
from hybridcast.errors import Undecided

log = logging.getLogger(__name__)


def in_step(pieces: dict[str, list[Piece]]) -> dict[str, list[Piece]]:
    """The CDS stamps monthly accumulations at 06:00 and the other means at 00:00; other producers choose mid-month."""
    stamps = {
        name: [(piece.offer.source, piece.times) for piece in parts if piece.times is not None]
        for name, parts in pieces.items()
    }
    if len(stamps) < 2:
        return pieces
    every = valid_times.union([stamp for each in stamps.values() for stamp in each])
    times = {name: valid_times.union(each) for name, each in stamps.items()}
    if any(len(own) == len(every) for own in times.values()):
        return pieces
    for unit, period in (("M", "month"), ("D", "day")):
        if all(_count(own, unit) == len(own) for own in times.values()) and _count(every, unit) < len(every):
            log.info(f"The variables stamp each {period} at different moments, so all are given its start.")
            return {
                name: [replace(piece, times=_floor(piece.times, unit)) for piece in parts if piece.times is not None]
                for name, parts in pieces.items()
            }
    first, ours = next(iter(times.items()))
    if apart := [name for name, own in times.items() if _take_turns(ours, own)]:
        theirs = times[apart[0]]
        raise Undecided(
            f"{first} and {apart[0]} share no time: they start at {ours[0]} and {theirs[0]}. Shift the times of one "
            "in its files, or name the variables that share their times in data.targets.",
            {"targets": [name for name in times if name not in apart]},
        )
    return pieces


def _floor(times: np.ndarray, unit: str) -> np.ndarray:
    if times.dtype.kind == "M":
        return times.astype(f"datetime64[{unit}]").astype(times.dtype)
    return np.array([time.replace(day=1 if unit == "M" else time.day, hour=0, minute=0, second=0) for time in times])


def _count(times: np.ndarray, unit: str) -> int:
    return len(np.unique(_floor(times, unit)))


def _take_turns(ours: np.ndarray, theirs: np.ndarray) -> bool:
    return bool(ours[0] < theirs[-1] and theirs[0] < ours[-1]) and not len(np.intersect1d(ours, theirs))
