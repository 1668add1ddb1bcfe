"""Facts about sites that don't come from their series: a table of statics, and a stated position, area or unit."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.core.units import rescaling, spell_units
from hybridcast.io.categories import category_columns, likely_categories
from hybridcast.io.missing import plain_key
from hybridcast.io.paths import find_files
from hybridcast.io.sites.columns import read_variables, site_names
from hybridcast.io.sites.labels import site_columns, site_ids
from hybridcast.io.sites.records import Record
from hybridcast.io.tables.numbers import holds_numbers
from hybridcast.io.tables.reader import SUFFIXES, NoTable, read_table
from hybridcast.io.tables.table import ReadOptions, Table, listed, match_names

log = logging.getLogger(__name__)

AREA = "area"
MM_KM2_A_DAY_PER_M3_A_SECOND = 86.4


def matched_sites(ids: pd.Series, sites: Collection[str]) -> pd.Series:
    """Return the site that each id names, if any. Spreadsheets strip the zeros from 01013500."""
    unpadded = pd.Series(sorted(sites), [site.lstrip("0") for site in sorted(sites)])
    unpadded = unpadded[~unpadded.index.duplicated(keep=False)]
    exact = ids.isin(sites)
    loose = ids.str.lstrip("0").map(unpadded).astype("string")
    return ids.where(exact, loose.where(~loose.isin(ids[exact])))


def _table_of_sites(
    file: str, options: ReadOptions, sites: Collection[str]
) -> tuple[Table, pd.Series, list[str], list[str]]:
    """Read a table of sites, and find its column of ids.

    Return the table, the site of each row that matches one of `sites`, the columns that the ids came from, and all the
    columns that were candidates for the ids.
    """
    plain = replace(options, delimiter=None, header_line=None, columns=None, sheet=None, as_written=True)
    try:
        table = read_table(file, plain)
    except NoTable:  # Without numbers or dates, nothing but its place tells the header.
        table = read_table(file, replace(plain, header_line=1))

    def as_sites(columns: list[str]) -> pd.Series:
        ids = table.text(columns[0]) if len(columns) == 1 else site_ids(table, columns, "").astype("string")
        return matched_sites(ids, sites)

    stated = list(match_names(listed(options.site_column), table.header, file).values())
    candidates = [stated] if stated else [[column] for column in site_columns(table) or table.header[:1]]
    columns = max(candidates, key=lambda candidate: as_sites(candidate).nunique())
    ids = as_sites(columns).dropna()
    return table, ids, columns, [name for each in candidates for name in each]


def attribute_texts(path: str, name: str, options: ReadOptions, sites: Collection[str]) -> dict[str, str]:
    """Read one column of the tables of attributes as text, by site. It is empty if no table has the column."""
    texts: dict[str, str] = {}
    for file in find_files([path], SUFFIXES):
        table, ids, *_ = _table_of_sites(file, options, sites)
        for column in match_names([name], table.header, file).values():
            texts.update(zip(ids, table.text(column).loc[ids.index].str.strip(), strict=True))
    return texts


def attribute_records(
    file: str, names: Collection[str] | None, options: ReadOptions, sites: Collection[str]
) -> list[Record]:
    """Read the statics of `sites` from a table with a row for each."""
    table, ids, columns, taken = _table_of_sites(file, options, sites)
    if ids.empty:
        return []
    words = [name for name in table.header if name not in taken and not holds_numbers(table.cells[name])]
    offered = likely_categories({name: table.cells[name].to_numpy() for name in words})
    classes = [*category_columns(table, names), *(offered if names is None else ())]
    table = replace(table, cells=table.cells.loc[ids.index])
    values, attrs, _, available = read_variables(table, names, [*taken, *words], classes=classes)
    available = (*available, *offered)
    if values and (absent := sorted(set(sites).difference(ids))):
        log.warning("%s has no row for %s in its column %s.", file, listing(absent), listing(columns))
    in_words = site_names(table, range(len(ids)))
    records = []
    for row, (line, site) in enumerate(ids.items()):
        statics = {name: float(value[row]) for name, value in values.items()}
        origin = f"{file}, {table.row_word} {line}"
        records.append(Record(site, origin, statics=statics, attrs=attrs, available=available, name=in_words[row]))
    return records


def with_stated_statics(
    records: Sequence[Record], names: Collection[str] | None, position: tuple[float, float] | None, area: float | None
) -> list[Record]:
    """Give the one site the position and area that the user states, in place of any in its files."""
    statics = {} if area is None else {AREA: area}
    if position is not None:
        if not (abs(position[0]) <= 90 and -180 <= position[1] <= 360):
            raise UserError(
                f"data.position is {list(position)}. Give [latitude,longitude] in degrees, as in [47.3,8.5]."
            )
        statics |= {"latitude": position[0], "longitude": position[1]}
    if not statics:
        return list(records)
    if len(sites := sorted({record.site for record in records})) > 1:
        key, remedy = ("data.area", " and set data.area to its column") if area else ("data.position", "")
        raise UserError(
            f"{key} describes one site, and the files hold {listing(sites)}. If they are one, give its data.site_id. "
            f"Otherwise give a table of them as data.attributes{remedy}."
        )
    stated = Record(sites[0], "the settings", statics=statics, attrs={AREA: {"units": "km2"}}).select(names)
    kept = [{name: value for name, value in each.statics.items() if name not in stated.statics} for each in records]
    return [*(replace(record, statics=each) for record, each in zip(records, kept, strict=True)), stated]


def with_stated_units(records: Sequence[Record], units: Mapping[str, str]) -> list[Record]:
    """Give variables the units that the user states, in place of any in their files."""
    available = dict.fromkeys(name for record in records for name in (*record.available, *record.series))
    available |= dict.fromkeys(own["family"] for record in records for own in record.attrs.values() if "family" in own)
    by_key = {plain_key(name): {"units": spell_units(unit)} for name, unit in units.items()}
    for name in units:
        if plain_key(name) not in map(plain_key, available):
            log.warning(f"data.units names {name}, which the files lack. {did_you_mean(name, available)}")

    def restated(record: Record) -> dict[str, dict[str, str]]:
        attrs = dict(record.attrs)
        for name in (*record.series, *record.statics):
            own = attrs.get(name, {})
            if stated := by_key.get(plain_key(name)) or by_key.get(plain_key(own.get("family", name))):
                attrs[name] = own | stated
        return attrs

    return [replace(record, attrs=restated(record)) for record in records]


def _square_kilometres(ds: xr.Dataset, area: float | str) -> np.ndarray:
    """Return each site's area, which is the given number or the static of that name."""
    if not isinstance(area, str):
        return np.array([area])
    found = match_names([area], [str(name) for name in ds if "time" not in ds[name].dims], "data.area")
    if not found:
        raise UserError(
            f"data.area is {area}, which is neither a number nor a static. {did_you_mean(area, ds.attrs['available'])}"
        )
    static = ds[found[area]]
    if (change := rescaling(static.attrs.get("units", "km2"), "km2")) is None:
        raise UserError(f"data.area is {area}, whose unit {static.units} is no area. Set data.units.{plain_key(area)}.")
    if unknown := ds["site"].to_numpy()[~(static.to_numpy() > 0)].tolist():
        raise UserError(f"data.area is {area}, which has no value above 0 for {listing(unknown)}. Fill it in.")
    return static.to_numpy() * change.scale


def as_depths(ds: xr.Dataset, area: float | str) -> xr.Dataset:
    """Convert each series in m³/s, or another volume per time, to mm a day over its catchment."""
    areas = _square_kilometres(ds, area)[:, None]
    units = {str(name): ds[name].attrs.get("units") for name in ds if "time" in ds[name].dims}
    changes = {name: change for name, unit in units.items() if unit and (change := rescaling(unit, "m3 s-1"))}
    for name, change in changes.items():
        log.info(f"{name} is converted from {units[name]} to mm day-1, with data.area.")
        depth = ds[name].to_numpy() * (change.scale * MM_KM2_A_DAY_PER_M3_A_SECOND / areas)
        ds[name] = ds[name].copy(data=depth.astype(np.float32)).assign_attrs(units="mm day-1")
    if not changes and (unstated := [name for name, unit in units.items() if not unit]):
        log.warning(
            f"data.area converts nothing, since no variable is known to be in m3/s or the like. The files give no "
            f"units for {listing(unstated)}: state them, as in data.units.{plain_key(unstated[0])}=m3/s."
        )
    return ds
