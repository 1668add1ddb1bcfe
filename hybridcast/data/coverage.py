"""The notices of what a store covers: its gaps in time, and its missing values."""

import logging
from collections.abc import Mapping

import numpy as np

from hybridcast.core.errors import at_named_sites, listing
from hybridcast.data.forecasts.coverage import log_archive
from hybridcast.data.product_filling import products_of
from hybridcast.data.store import ArrayStore, Index

log = logging.getLogger(__name__)


def describe_gaps(index: Index) -> str | None:
    """Describe the gaps in time, if there are any."""
    starts, stops = index.stretches(index.present)
    before, after = stops[:-1] - 1, starts[1:]
    within = index.site_of[before] == index.site_of[after]
    if not within.any():
        return None
    before, after = before[within], after[within]
    longest = (index.times[after] - index.times[before]).argmax()
    site = at_named_sites([index.sites[index.site_of[after[longest]]]])
    count = "1 gap in time," if len(before) == 1 else f"{len(before):,} gaps in time, the longest"
    return (
        f"{count} between {index.time_axis.format(index.times[before[longest]])} and "
        f"{index.time_axis.format(index.times[after[longest]])}{site}."
    )


def _missing_values(store: ArrayStore, names: tuple[str, ...]) -> str | None:
    """Describe the variables among `names` that have NaNs, with their share and their sites."""
    index, varying = store.index, len(store.index.roles.varying)
    counts = np.zeros((len(index.sites), varying))
    for rows in store.blocks(np.flatnonzero(index.present)):
        np.add.at(counts, index.site_of[rows], np.isnan(store.values[rows]).reshape(len(rows), varying, -1).mean(2))
    statics = np.isnan(index.statics).mean(axis=tuple(range(2, index.statics.ndim)))
    shares = np.concatenate([counts / max(1, index.present.sum()), statics / len(index.sites)], axis=1)
    parts = []
    for name, by_site in zip(index.roles.names, shares.T, strict=True):
        if name in names and by_site.any():
            sites = at_named_sites(np.array(index.sites)[by_site > 0])
            parts.append(f"{name} ({100 * by_site.sum():.2g}%{sites})".replace("1e+02%", "100%"))
    return f"Missing values are masked: {'; '.join(parts)}." if parts else None


def recorded_rows(store: ArrayStore) -> np.ndarray:
    """Mark the rows that are present, but for the empty ones that post-processing adds at sites."""
    is_padded = store.forecasts and store.forecasts.targets and store.index.domain.keeps_empty_steps
    if is_padded and (has_values := ~np.isnan(store.values).all(axis=1)).any():
        return has_values
    return store.index.present


def log_summary(store: ArrayStore, names: tuple[str, ...]) -> None:
    """Log what the store holds, and warn of its gaps and of the missing values of `names`."""
    for each in store.paired.values():
        log_summary(each, each.index.roles.names)
    index, recorded = store.index, recorded_rows(store)
    of_runs = f" in {len(index.sites):,} trajectories ({listing(index.sites)})" if index.has_trajectories else ""
    log.info(
        f"{'Simulated data' if index.synthetic else 'Data'}: {listing(index.roles.targets)}; "
        f"{index.domain.describe(len(index.sites))}; {(recorded & index.is_own).sum():,} steps of "
        f"{index.time_axis.span()}, {index.period(slice(None) if recorded is index.present else recorded)}{of_runs}"
    )
    if thresholds := index.ustar_thresholds:
        by_site = listing(f"{threshold:g} m/s at {site}" for site, threshold in thresholds.items())
        log.info(
            f"  The u* filter leaves out {index.ustar_loss:.0%} of the measured values. Its threshold is {by_site}."
        )
    of_products = products_of(index.roles, index.attributes)  # These may yet be filled in.
    padded = store.forecasts.targets if store.forecasts else ()
    missing = _missing_values(store, tuple(name for name in names if name not in (*of_products, *padded)))
    if gaps := describe_gaps(index):
        log.warning(f"{gaps} No window crosses a gap.")
    if missing:
        log.warning(missing)
    if store.forecasts:
        log_archive(store.forecasts)


def log_filling(store: ArrayStore, products: Mapping[str, str]) -> None:
    """Warn of the forcing products that are filled in, and of what they still lack. `products` are by variable."""
    index = store.index
    rows, channels = np.divmod(store.estimated_cells, len(index.roles.varying))
    for product in dict.fromkeys(products.values()):
        own = [index.roles.varying.index(name) for name in products if products[name] == product]
        filled = np.zeros(len(index.times), bool)
        filled[rows[np.isin(channels, own)]] = True
        if filled.all():
            log.warning(f"The product {product} is missing, and is filled in from the others.")
        elif filled.any():
            sites = np.array(index.sites)[np.unique(index.site_of[filled])]
            where = at_named_sites(sites) if len(sites) < len(index.sites) else ""
            log.warning(
                f"The product {product} lacks values at {100 * filled.mean():.3g}% of the steps, from "
                f"{index.period(filled)}{where}. They are filled in from the others."
            )
    if products and (notice := _missing_values(store, tuple(products))):
        log.warning(notice)
