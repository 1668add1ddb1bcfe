"""Marking the cells and the new sites of a prediction that lie outside the model's area of applicability."""

import logging

import numpy as np
import xarray as xr

from hybridcast.core.errors import listing
from hybridcast.data.applicability import Applicability
from hybridcast.data.conditions import STEPS, conditions, spread_rows
from hybridcast.data.info import DatasetInfo
from hybridcast.data.store import ArrayStore
from hybridcast.data.windows import Windows

log = logging.getLogger(__name__)
INDEX, MASK = "dissimilarity_index", "area_of_applicability"
MEANING = "unlike those of training, so the model's scores don't hold there"


def applicability_variables(applicability: Applicability, index: np.ndarray) -> dict[str, tuple[np.ndarray, dict]]:
    """Return the values and attributes of the index and the mask, which is 1 inside the area and 0 outside."""
    index, threshold = index.astype(np.float32), np.float32(applicability.threshold)
    described = {
        "long_name": "dissimilarity from training",
        "comment": "The distance to the nearest conditions of training, over the mean distance within training.",
        "units": "1",
        "threshold": threshold,
        "references": "Meyer and Pebesma 2021, doi:10.1111/2041-210X.13650",
    }
    flags = {
        "long_name": f"whether {INDEX} is within its threshold",
        "flag_values": np.array([0, 1], np.float32),
        "flag_meanings": "outside inside",
    }
    inside = np.where(np.isnan(index), np.nan, index <= threshold).astype(np.float32)
    return {INDEX: (index, described), MASK: (inside, flags)}


def with_applicability(forecast: xr.Dataset, info: DatasetInfo, store: ArrayStore, windows: Windows) -> xr.Dataset:
    """Add each site's mean dissimilarity over its predicted steps, and its mask, unless all were in training."""
    index, applicability = store.index, info.applicability
    if applicability is None or {each.site for each in info.segments_of("train")}.issuperset(index.known_as):
        return forecast
    rows = spread_rows(np.unique(windows.spec.output_rows(windows)), index.site_of, STEPS)
    values = applicability.dissimilarity(conditions(store, applicability.names, rows, index.present, info.window))
    sums, counts = (np.bincount(index.site_of[rows], each, len(index.sites)) for each in (values, None))
    means = np.divide(sums, counts, out=np.full(len(sums), np.nan), where=counts > 0)
    return forecast.assign(
        {name: ("site", *each) for name, each in applicability_variables(applicability, means).items()}
    )


def with_sites_marked(forecast: xr.Dataset, info: DatasetInfo, store: ArrayStore, windows: Windows) -> xr.Dataset:
    """Warn of new sites that lie outside the area of applicability, and give them its index and mask as coordinates.

    Because they are coordinates, a forecast has the same variables, and its table the same columns, at new sites as at
    the sites of training.
    """
    forecast = with_applicability(forecast, info, store, windows)
    if MASK not in forecast:
        return forecast
    if (outside := forecast[MASK].to_numpy() == 0).any():
        log.warning(
            f"The area of applicability leaves out {outside.sum():,} of the {len(outside):,} sites: "
            f"{listing(forecast['site'].to_numpy()[outside])}. Their inputs are {MEANING}."
        )
    return forecast.set_coords([INDEX, MASK])


def note_outside_rows(inside: np.ndarray) -> None:
    """Warn of the share of a table's rows that lies outside the area of applicability, given their mask."""
    if (outside := inside == 0).any():
        log.warning(
            f"{outside.sum():,} of the {len(outside):,} rows ({outside.mean():.1%}) lie outside the area of "
            f"applicability. Their inputs are {MEANING}. They are 0 in {MASK}."
        )


def note_outside_cells(inside: np.ndarray, area: np.ndarray) -> None:
    """Say what share of a map's predicted cells lies outside the area of applicability, given its mask."""
    outside, predicted = inside == 0, ~np.isnan(inside)
    if not outside.any():
        log.info(f"All {predicted.sum():,} cells lie within the model's area of applicability: 0% are outside.")
        return
    log.warning(
        f"{outside.sum():,} of the {predicted.sum():,} cells ({outside.sum() / predicted.sum():.1%}, and "
        f"{area[outside].sum() / area[predicted].sum():.1%} by area) lie outside the area of applicability. "
        f"Their inputs are {MEANING}. They are 0 in {MASK}."
    )
