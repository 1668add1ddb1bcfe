"""The store of gap-filling, which has a row for every step and keeps what a model may see apart from the truth."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from hybridcast.core.domain import Site
from hybridcast.core.errors import UserError, at_named_sites
from hybridcast.data.gaps.drivers import filled_drivers
from hybridcast.data.store import ArrayStore, Index

NOT_SITES = "data.gaps fills the series of sites, and this data is maps. Leave it out, or give a table or station file."
# A site's values are summed up by so many evenly spaced quantiles.
QUANTILES = 64
# A record that would grow more than this has a wrong date or step, and not gaps.
MOST_GROWTH = 100


class GappyRecord(ArrayStore):
    """A store in memory with no step left out. Its `values` are as measured, and models read only what is `visible`."""

    visible: np.ndarray  # (row, channel): the drivers' gaps are filled, and held-out targets are NaN.
    trained_quantiles: Mapping[str, np.ndarray] = MappingProxyType({})  # By site, the `quantiles` of training.

    @classmethod
    def of(cls, store: ArrayStore) -> Self:
        """Give each site a row for every step from its first to its last, and fill the gaps in its drivers."""
        if not isinstance(store.index.domain, Site):
            raise UserError(NOT_SITES)
        index, rows = with_every_step(store.index)
        values = np.full((len(index.times), store.as_read.shape[1]), np.nan, np.float32)
        values[rows] = store.as_read
        visible, drivers = values.copy(), index.roles.channels(index.roles.drivers)
        for site in index.site_rows():
            visible[site, drivers] = filled_drivers(values[site, drivers], index.time_axis.season)
        record = cls.__new__(cls)
        vars(record).update(folder=store.folder, index=index, paired={}, as_read=values, visible=visible)
        return record

    @property
    def step_size(self) -> int:
        """Count the values that a model is given for one step, which has about thirty others around it."""
        return 30 * super().step_size

    @property
    def measured(self) -> np.ndarray:
        """Whether each (row, target) has a measured value."""
        return ~np.isnan(self.values[:, : len(self.index.roles.targets)])

    @cached_property
    def quantiles(self) -> np.ndarray:
        """The (site, quantile, target) distribution of the visible targets, which is NaN where a site has none.

        A site of training keeps its own, which a single season would not give, unless its values now lie elsewhere.
        """
        targets, levels = len(self.index.roles.targets), (np.arange(QUANTILES) + 0.5) / QUANTILES
        quantiles = np.full((len(self.index.sites), QUANTILES, targets), np.nan, np.float32)
        for site, rows in enumerate(self.index.site_rows()):
            for target, values in enumerate(self.visible[rows, :targets].T):
                if len(known := values[~np.isnan(values)]):
                    quantiles[site, :, target] = np.quantile(known, levels)
            if (trained := self.trained_quantiles.get(self.index.sites[site])) is not None:
                middle = quantiles[site, QUANTILES // 2]
                quantiles[site] = np.where((trained[0] <= middle) & (middle <= trained[-1]), trained, quantiles[site])
        return quantiles

    def hiding(self, rows: np.ndarray, scored: np.ndarray) -> Self:
        """Return the record in which no model sees the targets of these `rows`, and only the `scored` are truth."""
        record, targets = copy.copy(self), slice(len(self.index.roles.targets))
        record.visible, record.values = self.visible.copy(), self.values.copy()
        record.visible[rows, targets] = record.values[~scored, targets] = np.nan
        record.as_read = record.values
        vars(record).pop("quantiles", None)
        return record

    def without_forecasts(self) -> Self:
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Keep the values, since no file holds them with these rows."""
        return dict(vars(self))


def with_every_step(index: Index) -> tuple[Index, np.ndarray]:
    """Return the index without gaps in time, and the row in it of each of the given index's rows."""
    time_axis, times, rows = index.time_axis, list[np.ndarray](), []
    for site, own in zip(index.sites, index.site_rows(), strict=True):
        given = index.times[own]
        ordinals = time_axis.ordinals(given)
        steps, remainders = np.divmod(ordinals - ordinals[:1], time_axis.stride)
        count = steps.max(initial=-1) + 1
        if remainders.any():
            raise UserError(
                f"Gaps are filled on even steps, and {time_axis.format(given[remainders.argmax()])}"
                f"{at_named_sites([site])} lies between two steps of {time_axis.span()}. Even the times with "
                f"data.step={time_axis.setting}, or with a longer step."
            )
        if count > MOST_GROWTH * len(given):
            raise UserError(
                f"The record{at_named_sites([site])} has only {len(given):,} of the {count:,} steps of "
                f"{time_axis.span()} from {index.period(own)}. Check its dates, or give a longer data.step."
            )
        every = time_axis.advance(given[:1], np.arange(count))
        every[steps] = given
        rows.append(sum(map(len, times)) + steps)
        times.append(every)
    site_of = np.repeat(np.arange(len(times)), list(map(len, times)))
    whole = replace(index, times=np.concatenate(times), site_of=site_of, present=np.ones(len(site_of), bool))
    return whole, np.concatenate(rows)
