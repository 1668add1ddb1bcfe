"""Forcing products: sources of the same variables, which are told apart by a suffix, as in `prcp_daymet`."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import xarray as xr

from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.io.reader import Names
from hybridcast.io.sites.joining import phrases
from hybridcast.io.sites.records import Record
from hybridcast.io.tables.table import position_names

log = logging.getLogger(__name__)

# The attribute that names a variable's product.
PRODUCT = "forcing_product"


def without_product(name: str, attributes: Mapping[str, str]) -> str:
    """Return what a variable is called in its product's files."""
    return name.removesuffix(f"_{attributes[PRODUCT]}") if PRODUCT in attributes else name


def present_products(chosen: Sequence[str], found: Collection[str], names: Names) -> list[str]:
    """Return the `chosen` products that the files hold.

    An absent product is an error, unless `names` includes its variables with their suffix. The caller then finds those
    variables missing, and a trained model fills them in from the other products.
    """
    present = [product for product in dict.fromkeys(chosen) if product in found]
    if len(chosen) > 1 and not present:
        raise UserError(f"data.path lacks every one of data.product: {listing(chosen)}. At least one is needed.")
    for product in chosen:
        is_spelled_out = any(name.endswith(f"_{product}") for name in names or ())
        if product not in found and not (present and is_spelled_out):
            raise UserError(f"data.product names {product}, which data.path lacks. {did_you_mean(product, found)}")
    return present


def product_of(file: str, products: Collection[str]) -> str | None:
    """Return the product whose name is among the words of the file's name or, failing that, of its nearest folder's."""
    for part in reversed(Path(file).parts):
        if found := [product for product in products if product.casefold() in phrases(part.casefold())]:
            return max(found, key=len)
    return None


def names_in_files(names: Names, product: str) -> Names:
    """Return the names to ask a product's files for."""
    if names is None:
        return None
    return list(dict.fromkeys([*names, *(name.removesuffix(f"_{product}") for name in names)]))


def told_apart(by_product: Mapping[str, Sequence[Record]], names: Names) -> list[Record]:
    """Add the product as a suffix to each series that differs between products, or that `names` asks for with a suffix.

    The plain name becomes the series' `family`, so that a role which names `prcp` takes the `prcp` of every product. If
    there is only one product, its records are unchanged.
    """
    differing = _differing(by_product)
    if len(by_product) == 1 and not any(name.endswith(f"_{product}") for name in names or () for product in by_product):
        return list(*by_product.values())
    return [_of_product(record, product, differing, names) for product in by_product for record in by_product[product]]


def _differing(by_product: Mapping[str, Sequence[Record]]) -> dict[str, bool]:
    """Tell, for each series that several products have, whether they differ. All may include the same gauge record."""
    held: dict[str, dict[str, dict[str, np.ndarray]]] = defaultdict(lambda: defaultdict(dict))
    for product, records in by_product.items():
        for record in records:
            for name, values in record.series.items():
                held[name][product][record.site] = values

    def are_copies(one: Mapping[str, np.ndarray], other: Mapping[str, np.ndarray]) -> bool:
        sites = one.keys() & other.keys()
        return bool(sites) and all(np.array_equal(one[site], other[site], equal_nan=True) for site in sites)

    return {
        name: not all(are_copies(*pair) for pair in itertools.combinations(products.values(), 2))
        for name, products in held.items()
        if len(products) > 1
    }


def _of_product(record: Record, product: str, differing: Mapping[str, bool], names: Names) -> Record:
    series, attrs = {}, dict(record.attrs)
    for name, values in record.series.items():
        suffixed, own = f"{name}_{product}", record.attrs.get(name, {})
        is_asked = names is None or name in names
        if suffixed in (names or ()) or (is_asked and differing.get(name)):
            series[suffixed] = values
            attrs[suffixed] = own | {"family": name, PRODUCT: product}
            if "long_name" in own:
                attrs[suffixed]["long_name"] = f"{own['long_name']} ({product})"
        if is_asked and not differing.get(name):
            series[name] = values
            attrs[name] = own if name in differing else own | {PRODUCT: product}
    position = position_names(record.available)
    of_site = [*record.statics, *position, *position.values()]
    unread = [f"{name}_{product}" for name in record.available if name not in (*record.series, *of_site)]
    return replace(record, series=series, attrs=attrs, available=(*series, *unread, *of_site))


def not_of_products(others: Sequence[Record], of_products: Sequence[Record]) -> list[Record]:
    """Drop the series of other files that a chosen product also provides. They are usually of another product."""
    taken = {without_product(name, each.attrs.get(name, {})) for each in of_products for name in each.series}
    if files := sorted({record.origin for record in others if taken.intersection(record.series)}):
        log.info(f"What data.product gives is not read from other files too: {listing(files[:3])}.")
    kept = []
    for record in others:
        series = {name: values for name, values in record.series.items() if name not in taken}
        if series or not record.series:
            kept.append(replace(record, series=series))
    return kept


def with_named_products(ds: xr.Dataset, products: Collection[str]) -> xr.Dataset:
    """Record the product of each series whose name already ends in it, such as a column `rain_gauge`."""
    for product, name in itertools.product(products, map(str, ds.data_vars)):
        if name.endswith(f"_{product}") and "time" in ds[name].dims:
            ds[name].attrs.setdefault(PRODUCT, product)
    return ds


def with_families(names: Names, records: Sequence[Record]) -> Names:
    """Return the names, each followed by the variables of products that it stands for."""
    if names is None:
        return None
    members: dict[str | None, dict[str, None]] = defaultdict(dict)
    for record in records:
        for name in record.series:
            members[record.attrs.get(name, {}).get("family")][name] = None
    return list(dict.fromkeys(each for name in names for each in (name, *members[name])))
