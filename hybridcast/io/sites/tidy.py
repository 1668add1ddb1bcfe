"""The conversion of station Datasets in memory, from users or their own sources, to the tidy Dataset of sites."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import xarray as xr

from hybridcast.io.sites.assemble import assemble
from hybridcast.io.sites.axes import check_selection
from hybridcast.io.sites.ids import SiteChoice, file_id, keep_wanted, wanted_sites
from hybridcast.io.sites.stations import StationOptions, dataset_records

NAMELESS = "site"


def tidy_sites(
    datasets: Sequence[xr.Dataset],
    names: Collection[str] | None = None,
    *,
    sites: SiteChoice = None,
    site_column: str | None = None,
    select: Mapping[str, Any] | None = None,
    missing_values: Sequence[str | float] = (),
) -> xr.Dataset:
    """Join Datasets of one site or of many. One that names no site is called after its file, or else `site`."""
    wanted = wanted_sites(sites)
    check_selection(select, {dim for ds in datasets for dim in ds.dims})
    options = StationOptions(site_column, select, missing_values)
    records = []
    for n, ds in enumerate(datasets, 1):
        source = ds.encoding.get("source")
        origin = str(source or ("the Dataset" if len(datasets) == 1 else f"Dataset {n}"))
        site = file_id(origin) if source else NAMELESS
        records += dataset_records(ds, names, origin, site, wanted, options)
    tidy = assemble(keep_wanted(records, wanted), names)
    # A source that has already left out the unasked variables still knows their names.
    known = [name for ds in datasets if isinstance(ds.attrs.get("available"), list) for name in ds.attrs["available"]]
    return tidy.assign_attrs(available=list(dict.fromkeys([*known, *tidy.attrs["available"]])))
