"""`data.split.table`, which gives each site its own periods."""

import numpy as np

from hybridcast.core.errors import UserError, listing
from hybridcast.core.split_settings import SplitSettings
from hybridcast.data import folds
from hybridcast.data.store import Index
from hybridcast.io.sites.attributes import attribute_texts
from hybridcast.io.tables.table import ReadOptions

KEY = "data.split.table"


def rows_by_table(index: Index, table: str) -> dict[str, np.ndarray]:
    """Return, for each split that the table has columns for, whether each row lies in its site's period."""
    if index.domain.dims:
        raise UserError(f"{KEY} gives periods to sites, and these are {index.domain.noun}. Set it to null.")
    dated = {}
    for split in folds.SPLITS:
        starts, ends = (
            attribute_texts(table, f"{split}_{edge}", ReadOptions(), index.sites) for edge in ("start", "end")
        )
        if not (starts or ends) and split == "val":
            continue
        if lacking := [site for site in index.sites if not (starts.get(site) and ends.get(site))]:
            raise UserError(
                f"{KEY} is {table}, which lacks {split}_start or {split}_end for {listing(lacking)}. Fill them in, "
                "or leave those sites out of data.sites."
            )
        dated[split] = np.zeros(len(index.times), bool)
        for site, rows in zip(index.sites, index.site_rows(), strict=True):
            first, last = index.time_axis.period(f"{KEY} ({split} of {site})", starts[site], ends[site])
            dated[split][rows] = (index.times[rows] >= first) & (index.times[rows] <= last)
    return dated


def by_time(index: Index, dated: dict[str, np.ndarray], settings: SplitSettings) -> dict[str, np.ndarray]:
    """Return a table's rows for a split by time, in which validation is by default the end of each site's training.

    Folds divide the training period alone, so that choices can be made without the test period.
    """
    if (shared := np.sum(list(dated.values()), axis=0) > 1).any():
        sites = listing(index.sites[site] for site in np.unique(index.site_of[shared]))
        raise UserError(f"The periods in {KEY} overlap at {sites}. Give each split its own dates.")
    if settings.folds:
        return {split: rows for split, rows in dated.items() if split != "test"}
    if "val" in dated:
        return dated
    val = np.zeros_like(dated["train"])
    for rows in index.site_rows():
        training = rows.start + np.flatnonzero(dated["train"][rows])
        val[training] = _last_part(index, training, settings.block)
    return {"train": dated["train"] & ~val, "val": val, "test": dated["test"]}


def _last_part(index: Index, rows: np.ndarray, block: str | None) -> np.ndarray:
    """Mark those of a site's rows that lie in the last `block`, or else in validation's usual share."""
    if not block or not len(rows):
        return folds.deal_in_order(len(rows), ["train", "val"]) == folds.VAL
    times = index.times[rows]
    length = index.time_axis.with_step("data.split.block", block)
    return times > times[-1] - length.duration
