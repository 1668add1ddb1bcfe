"""The rows and the windows of the training, validation and test splits."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError, counted, listing
from hybridcast.core.split_settings import SplitSettings
from hybridcast.core.time_axis import DAY
from hybridcast.data import folds, site_periods
from hybridcast.data.folds import SPLITS, TRAIN, UNUSED
from hybridcast.data.forecasts.splits import ArchivePeriod
from hybridcast.data.site_groups import site_groups
from hybridcast.data.sources import Source
from hybridcast.data.store import Index
from hybridcast.data.trajectory_splits import trajectory_groups, with_labels
from hybridcast.data.windows import Windows, WindowSpec

log = logging.getLogger(__name__)
MAX_NAMED_PERIODS = 3


@dataclass(frozen=True)
class Segment:
    """A site's steps from `first` to `last` belong to `split`."""

    split: str
    site: str
    first: int
    last: int


def assign_splits(index: Index, data: DataSettings, archive: ArchivePeriod | None = None) -> tuple[Segment, ...]:
    """Divide the rows among the splits, by time or by site. Without dates, an `archive` of forecasts sets them."""
    settings = Source(data).located_split()
    dated = _dated_rows(index, settings)
    labels = _by_site(index, dated, data) if settings.by_site else _by_time(index, dated, settings, archive)
    labels[~index.is_own] = UNUSED
    for position, split in enumerate(SPLITS):
        if not (labels == position).any():
            raise UserError(_why_empty(index, split, settings))
    return segments_of_labels(index, labels)


def refit_segments(
    index: Index, segments: tuple[Segment, ...], settings: SplitSettings, keeps_validation: bool
) -> tuple[Segment, ...]:
    """Widen training to every site, on the dates of any split. The other splits stay, and now lie within it."""
    dated = _dated_rows(index, settings)
    if settings.by_site and len(dated) == len(SPLITS):
        rows = np.logical_or.reduce(list(dated.values()))
    elif settings.by_site:
        rows = index.present
    else:
        rows = np.logical_or.reduce([rows_of(index, segments, split) for split in SPLITS])
    if keeps_validation:
        rows = rows & ~rows_of(index, segments, "val")
    held_out = [each for each in segments if each.split != "train"]
    return *segments_of_labels(index, np.where(rows & index.is_own, TRAIN, UNUSED)), *held_out


def rows_of(index: Index, segments: tuple[Segment, ...], split: str) -> np.ndarray:
    """Return whether each row belongs to the split."""
    chosen = np.zeros(len(index.times), bool)
    for segment in segments:
        for rows in index.rows_of_site(segment.site) if segment.split == split else ():
            first, stop = np.searchsorted(index.times[rows], [segment.first, segment.last + 1])
            chosen[rows][first:stop] = True
    return chosen & index.present & index.is_own


def periods_of(index: Index, rows: np.ndarray) -> list[tuple[int, int]]:
    """Return the first and last time of each period of the rows. A step of the data that they lack ends a period."""
    times = index.distinct_times
    edges = np.flatnonzero(np.diff(np.isin(times, pd.unique(index.times[rows])), prepend=False, append=False))
    return list(zip(times[edges[::2]].tolist(), times[edges[1::2] - 1].tolist(), strict=True))


def describe_periods(index: Index, rows: np.ndarray) -> str:
    """Name the periods of the rows or, if they are many, their number and extent."""
    periods = periods_of(index, rows)
    if len(periods) > MAX_NAMED_PERIODS:
        return f"{len(periods):,} periods within {index.period(rows)}"
    return " and ".join(" to ".join(map(index.time_axis.format, period)) for period in periods)


def describe_division(settings: SplitSettings) -> str:
    """Say in a sentence what the splits keep whole, and which fold they are. Plain splits need none."""
    kept = []
    if settings.group:
        kept.append(f"with the same {settings.group}")
    if settings.distance_km:
        kept.append(f"within {settings.distance_km:g} km of each other")
    sentences = [f"Sites {' or '.join(kept)} stay together."] if kept else []
    if settings.block and (settings.folds or not settings.table):
        sentences.append(f"Time is dealt in blocks of {settings.block}.")
    if settings.folds:
        what = f"{(settings.by or 'site').replace('ory', 'orie')}s" if settings.by_site else "time"
        sentences.insert(0, f"There are {settings.folds} folds of {what}.")
    return " ".join(sentences)


def describe_fold(settings: SplitSettings) -> str:
    """Describe the division, and name the fold that one model is tested on."""
    which = f" Here fold {settings.tested_fold} is tested." if settings.folds else ""
    return describe_division(settings) + which


def windows_by_split(
    index: Index, segments: tuple[Segment, ...], window: WindowSpec, reach: int, start_hours: list[int] | None
) -> dict[str, Windows]:
    """Return each split's windows. Training windows have `reach` future steps, which may be fewer than the horizon."""
    training = training_windows(index, segments, replace(window, future=reach))
    if not len(training):
        raise window.too_few_steps(index, rows_of(index, segments, "train"), "data.split.train")
    held_out = {split: held_out_windows(index, segments, window, split, start_hours) for split in ("val", "test")}
    return {"train": training, **held_out}


def training_windows(index: Index, segments: tuple[Segment, ...], window: WindowSpec) -> Windows:
    """Return the windows that are scored on the training split, and see no validation or test step."""
    rows = {split: rows_of(index, segments, split) for split in SPLITS}
    return window.sliding_windows(index, rows["train"], index.present & ~index.with_copies(rows["val"] | rows["test"]))


def held_out_windows(
    index: Index, segments: tuple[Segment, ...], window: WindowSpec, split: str, start_hours: list[int] | None
) -> Windows:
    """Return the windows that `val` or `test` is scored on. Validation chooses weights, so it sees no test value."""
    scored = rows_of(index, segments, split)
    if index.trajectories and not scored.any() and (labels := _trajectories_in(segments, split)):
        raise UserError(
            f"The {split} split is of {listing(labels)}, which these maps lack. To score other trajectories, give "
            "their files as data.path, beside any data.select."
        )
    seen = index.present if split == "test" else index.present & ~index.with_copies(rows_of(index, segments, "test"))
    windows = window.scoring_windows(index, scored, seen, start_hours)
    if not len(windows):
        if len(window.scoring_windows(index, scored, seen)):
            raise UserError(f"No {split} forecast starts at data.start_hours={start_hours}. Set it to null.")
        raise window.too_few_steps(index, scored, f"data.split.{split}")
    return windows


def _trajectories_in(segments: tuple[Segment, ...], split: str) -> list[str]:
    return list(dict.fromkeys(each.site for each in segments if each.split == split and each.site))


def with_observations(index: Index, windows: Windows, observed: np.ndarray, what: str) -> Windows:
    """Return the windows that are scored on at least one of the `observed` rows."""
    cumulative = np.concatenate([[0], observed.cumsum()])
    kept = windows[cumulative[windows.end] > cumulative[windows.begin]]
    targets = listing(index.roles.targets)
    if not len(kept):
        raise UserError(f"{what} has no observed value of {targets}. Choose dates or sites that have some.")
    if len(blank := np.setdiff1d(index.site_of[windows.first], index.site_of[kept.first])):
        log.warning(f"{what} has no observed value of {targets} at {listing(index.sites[site] for site in blank)}.")
    return kept


def _dated_rows(index: Index, settings: SplitSettings) -> dict[str, np.ndarray]:
    """Return, for each split that has dates, whether each row lies in one of its periods."""
    if settings.table:
        by_table = site_periods.rows_by_table(index, settings.table)
        return by_table if settings.by_site else site_periods.by_time(index, by_table, settings)
    dated: dict[str, np.ndarray] = {}
    for split in SPLITS:
        periods = settings.periods(split)
        for dates in periods:
            first, last = index.time_axis.period(f"data.split.{split}", *dates)
            rows = (index.times >= first) & (index.times <= last)
            if len(periods) > 1 and not rows.any():
                raise UserError(
                    f"The period {_as_text(dates)} of data.split.{split} holds no steps. The data runs from "
                    f"{index.period()}. Leave that period out."
                )
            dated[split] = rows | dated.get(split, False)
    return with_labels(index, dated, settings)


def segments_of_labels(index: Index, labels: np.ndarray) -> tuple[Segment, ...]:
    """Return the runs of rows that have one site and one label, which is a position in `SPLITS` or `UNUSED`."""
    changes = np.flatnonzero((np.diff(labels) != 0) | (np.diff(index.site_of) != 0)) + 1
    return tuple(
        Segment(SPLITS[labels[a]], index.sites[index.site_of[a]], int(index.times[a]), int(index.times[b - 1]))
        for a, b in zip([0, *changes], [*changes, len(labels)], strict=True)
        if labels[a] != UNUSED
    )


def _by_time(
    index: Index, dated: dict[str, np.ndarray], settings: SplitSettings, archive: ArchivePeriod | None
) -> np.ndarray:
    """Label each row with its split's position. Splits without dates share what is left, and folds divide training."""
    labels = np.full(len(index.times), UNUSED)
    for split, rows in dated.items():
        if (labels[rows] != UNUSED).any():
            other = SPLITS[labels[rows].max()]
            raise UserError(
                f"{_as_override(other, settings)} and {_as_override(split, settings)} overlap. Give each its own dates."
            )
        labels[rows & index.present] = SPLITS.index(split)
    undated = [split for split in SPLITS if split not in dated]
    left = (labels == UNUSED) & index.present
    if settings.folds:
        divided = labels == TRAIN if "train" in dated else left
        if divided.any():
            labels[divided] = _time_folds(index, divided, settings, "val" not in dated)
    elif undated and settings.block:
        blocks = _blocks(index, left, settings)
        labels[left] = folds.deal_in_rounds(blocks.max(initial=-1) + 1, undated)[blocks]
    elif undated and archive and (dealt := archive.deal(index.times, left, undated, UNUSED)) is not None:
        labels[left] = dealt
    elif undated and index.has_trajectories:  # Members may share their weather, so all get the same dates.
        times, steps = np.unique(index.times[left & index.is_own], return_inverse=True)
        labels[left & index.is_own] = folds.deal_in_order(len(times), undated)[steps]
    elif undated:
        for site in index.site_rows():
            labels[site][left[site]] = folds.deal_in_order(left[site].sum(), undated)
    return labels


def _time_folds(index: Index, rows: np.ndarray, settings: SplitSettings, validates: bool) -> np.ndarray:
    """Label the chosen rows for one fold of time. All sites have the same dates in it."""
    assert settings.folds
    blocks = _blocks(index, rows, settings)
    count = int(blocks.max()) + 1
    if count < max(settings.folds, 2 + validates):
        what = f"{counted(count, 'block')} of data.split.block={settings.block}" if settings.block else f"{count} steps"
        raise UserError(
            f"The data has {what}, which is too few for data.split.folds={settings.folds}: each fold needs one to "
            "test, and others to train and validate. Use fewer folds, or shorter blocks."
        )
    deal = folds.deal_blocks if settings.block else folds.deal_stretches
    return deal(count, settings.folds, settings.tested_fold, validates)[blocks]


def _blocks(index: Index, rows: np.ndarray, settings: SplitSettings) -> np.ndarray:
    """Number the blocks of the chosen rows from 0, in time order. Without `block`, each step is one.

    Blocks are counted from the earliest date of any split, or else from the start of the first year or day.
    """
    places = index.times[rows]
    if settings.block:
        block = index.time_axis.with_step("data.split.block", settings.block)
        if not block.stride:
            raise UserError(f"data.split.block={settings.block} has no length. Write it like 30D, 3months or 1year.")
        starts = [block.period("data.split", *dates)[0] for split in SPLITS for dates in settings.periods(split)]
        origin = block.ordinals(np.array([min(starts, default=index.times.min())]))
        if not starts:
            origin -= origin % (12 if block.months else DAY)
        places = (block.ordinals(places) - origin) // block.stride if len(places) else places
    return np.unique(places, return_inverse=True)[1]


def _by_site(index: Index, dated: dict[str, np.ndarray], data: DataSettings) -> np.ndarray:
    """Label each row with the position of its site's split, unless it lies outside that split's dates."""
    settings = data.split
    if index.has_trajectories:
        groups = trajectory_groups(index, settings)
    elif settings.names_trajectories:
        raise UserError(f"data.split.by={settings.by} needs several trajectories of maps. Give data.split.by=time.")
    elif index.domain.dims:
        raise UserError(
            f"data.split.by=site holds out sites that are forecast one by one, and these are {index.domain.noun}, "
            "which are forecast together. Split them by dates or, for folds, with data.split.by=time."
        )
    else:
        groups = site_groups(index.sites, index.roles.targets[0], data)
    sizes = np.bincount(groups)
    count = settings.folds or min(len(sizes), folds.ROUND)
    group_labels = folds.deal_groups(sizes, count, settings.tested_fold)
    if TRAIN not in group_labels or count > len(sizes):
        if index.has_trajectories:
            raise UserError(
                f"By {settings.by or 'trajectory'} the maps form {counted(len(sizes), 'group')}, and it takes "
                f"{max(count, 3)} to train, validate and test each fold. Use fewer data.split.folds or "
                f"data.split.by=time, or name trajectories, as in data.split.test={index.sites[-1]}."
            )
        if settings.groups_sites:
            raise UserError(
                f"The sites form {counted(len(sizes), 'group')}, which is too few for {counted(count, 'fold')}: each "
                "needs a group to test, and two others to train and validate. Use fewer data.split.folds, another "
                "data.split.group or a smaller data.split.distance_km."
            )
        raise UserError(
            f"{len(sizes)} sites are too few for data.split.by=site with {count} folds: each fold needs a site to "
            "test, and two others to train and validate. Use fewer data.split.folds, or data.split.by=time."
        )
    labels = group_labels[groups][index.site_of]
    for split, rows in dated.items():
        labels[(labels == SPLITS.index(split)) & ~rows] = UNUSED
    return labels


def _as_text(dates: Any) -> str:
    return dates if isinstance(dates, str) else f"[{','.join(map(_as_text, dates))}]"


def _as_override(split: str, settings: SplitSettings) -> str:
    dates = getattr(settings, split)
    return f"data.split.{split}" + (f"={_as_text(dates)}" if dates else "")


def _why_empty(index: Index, split: str, settings: SplitSettings) -> str:
    extent = f"The data has {len(index.times):,} steps, from {index.period()}."
    if settings.labels(split):
        return f"{_as_override(split, settings)} holds no steps that the other splits leave. {extent} Give it others."
    numbers = [date for period in settings.periods(split) for date in period if date.isdecimal()]
    if named := [each.label for each in index.trajectories if each.label and any(map(each.matches, numbers))]:
        return (
            f"{_as_override(split, settings)} holds no steps, since a bare number is a year. To name trajectories, "
            f"give their labels: data.split.{split}=[{','.join(named)}]."
        )
    if getattr(settings, split):
        return f"{_as_override(split, settings)} holds no steps. {extent} Choose dates that it covers."
    if settings.table:
        return f"data.split.table gives data.split.{split} no steps. {extent} Choose dates that it covers."
    if settings.block:
        return f"No data.split.block={settings.block} is left for data.split.{split}. {extent} Use shorter blocks."
    return f"No steps are left for data.split.{split}. {extent} Give it dates, shorten the others, or add data."
