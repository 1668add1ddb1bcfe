"""The artificial gaps that are cut into a record, on which gap-filling is validated and tested."""

import logging
import zlib
from itertools import pairwise

import numpy as np

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError, listing
from hybridcast.core.time_axis import DAY, TimeAxis
from hybridcast.data.folds import SPLITS, TRAIN
from hybridcast.data.splits import Segment, segments_of_labels
from hybridcast.data.store import Index

log = logging.getLogger(__name__)
USUAL_LENGTHS = ("1h", "1d", "7d", "30d")
# These follow the usual lengths where the step is too long for at least three of those.
LONGER_LENGTHS = ("3months", "1year")
FEWEST_LENGTHS = 3
# The share of the steps that each split holds out, which its lengths divide evenly.
SHARES = {"test": 0.16, "val": 0.10}
# A gap takes at most this share of a site's record.
LONGEST_SHARE = 0.1
# Where a gap is laid, the share of measured values is at least this multiple of the whole record's.
LEAST_MEASURED = 0.5
ATTEMPTS = 50


def gap_lengths(data: DataSettings, time_axis: TimeAxis) -> list[int]:
    """Return the rising lengths, in steps, that `data.gaps` asks for. Of the usual ones, none is under a step."""

    def steps(text: str) -> float:
        return time_axis.with_step("data.gaps", text).duration / time_axis.duration

    if isinstance(data.gaps, list):
        if short := [text for text in data.gaps if steps(text) < 0.9]:
            raise UserError(f"data.gaps lists {short[0]}, which is under a step of {time_axis.span()}. Leave it out.")
        return sorted({round(steps(text)) for text in data.gaps})
    lengths = {round(steps(text)) for text in USUAL_LENGTHS if steps(text) >= 0.9} | {max(1, round(steps("1h")))}
    for text in LONGER_LENGTHS:
        if len(lengths) < FEWEST_LENGTHS:
            lengths.add(max(1, round(steps(text))))
    return sorted(lengths)


def name_of_length(steps: int, time_axis: TimeAxis) -> str:
    """Put a gap's length in words, in the longest unit that divides it."""
    seconds = steps * time_axis.seconds
    if time_axis.months or seconds % 3600:
        return time_axis.span(steps)
    return f"{seconds // 3600} h" if seconds % DAY else f"{seconds // DAY} d"


def artificial_gaps(index: Index, measured: np.ndarray, data: DataSettings) -> tuple[Segment, ...]:
    """Cut the gaps of validation and of the test into each site's record, and leave the rest to training.

    `measured` marks the (row, target) values. The gaps follow from those and from the site's id, and not from `seed`,
    so that all runs on the same data are scored on the same values.
    """
    lengths = gap_lengths(data, index.time_axis)
    labels, has_value, laid = np.full(len(index.times), TRAIN), np.asarray(measured.any(axis=1)), set[int]()
    for site, rows in zip(index.known_as, index.site_rows(), strict=True):
        if len(steps := np.flatnonzero(has_value[rows])):
            span = slice(rows.start + steps[0], rows.start + steps[-1] + 1)
            laid |= _lay_gaps(labels[span], has_value[span], lengths, np.random.default_rng(zlib.crc32(site.encode())))
    if not all((labels == SPLITS.index(split)).any() for split in SHARES):
        raise UserError(
            f"data.gaps finds no room for artificial gaps: the data has {has_value.sum():,} steps with a measured "
            f"value of {listing(index.roles.targets)}, and a record must be {1 / LONGEST_SHARE:.0f} times as long as a "
            "gap. Give a longer record, or shorter data.gaps."
        )
    if left_out := [name_of_length(length, index.time_axis) for length in lengths if length not in laid]:
        log.warning(f"No record has room for artificial gaps of {listing(left_out)}, so such gaps are not scored.")
    return segments_of_labels(index, labels)


def _lay_gaps(labels: np.ndarray, measured: np.ndarray, lengths: list[int], random: np.random.Generator) -> set[int]:
    """Label one record's gaps in place, the longest first, and return the lengths that found room.

    Each lies at a random place within its own part of the record, and a step of training parts it from any other.
    """
    steps, counts, laid = len(labels), np.r_[0, measured.cumsum()], set()
    fitting = [length for length in reversed(lengths) if length <= LONGEST_SHARE * steps]
    for length in fitting:
        least = LEAST_MEASURED * measured.mean() * length
        for split, share in SHARES.items():
            edges = np.linspace(1, steps - length, 1 + max(1, round(share * steps / len(fitting) / length)))
            for low, high in pairwise(edges):
                # If its own part has no room, it may lie anywhere.
                places = np.r_[random.uniform(low, high, ATTEMPTS), random.uniform(1, steps - length, ATTEMPTS)]
                begins = places.astype(int)
                for begin in begins[counts[begins + length] - counts[begins] >= least]:
                    if (labels[begin - 1 : begin + length + 1] == TRAIN).all():
                        labels[begin : begin + length] = SPLITS.index(split)
                        laid.add(length)
                        break
    return laid
