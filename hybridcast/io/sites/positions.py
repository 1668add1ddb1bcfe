"""A list of places by their ids, from a table with a row for each, or from the files of their series."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from hybridcast.core.errors import UserError, listing
from hybridcast.core.units import size_in
from hybridcast.io import containers
from hybridcast.io.paths import file_id, find_files
from hybridcast.io.sites import series
from hybridcast.io.sites.labels import site_columns, site_ids
from hybridcast.io.tables import reader
from hybridcast.io.tables.numbers import holds_numbers, to_numbers
from hybridcast.io.tables.table import (
    ReadOptions,
    Table,
    keyword,
    listed,
    name_column,
    named_column,
    position_names,
    stated_units,
)
from hybridcast.io.tables.times import TIME_WORDS
from hybridcast.io.tables.zones import ZONE_WORDS

log = logging.getLogger(__name__)
# These match a header's `keyword`. A last group is a unit.
ELEVATION = re.compile(
    r"(?:stations?|site|gauge|location)?(?:elev(?:ation)?|alt(?:itude)?|height|hoehe|höhe|z)(m|ft|masl)?"
)
OTHER_ANGLES = {
    "latitude": re.compile(r"(dec|decimal|site)?lat(itude)?(va|dd|deg|degrees|n|degn|wgs84)?|(geo)?breite"),
    "longitude": re.compile(r"(dec|decimal|site)?lon(g|gitude)?(va|dd|deg|degrees|e|dege|wgs84)?|(geo)?l(ae|ä)nge"),
}
PROJECTED = {"y": re.compile(r"(y|northing)m?"), "x": re.compile(r"(x|easting)m?")}
# No land lies outside these metres, so other values are codes for a missing one.
LOWEST, HIGHEST = -450, 8900
# A station's rows may differ by so many degrees, as its position is written anew.
SAME_PLACE = 0.05


@dataclass(frozen=True, eq=False)
class Positions:
    """Places by their `ids`. `north` and `east` are degrees, or y and x. An `elevation` in metres may be NaN."""

    ids: np.ndarray
    north: np.ndarray
    east: np.ndarray
    elevation: np.ndarray
    has_series: bool = False  # Whether the files also hold values by time.

    def only(self, kept: np.ndarray) -> "Positions":
        return Positions(self.ids[kept], self.north[kept], self.east[kept], self.elevation[kept], self.has_series)


def read_positions(paths: list[str], keys: Mapping[str, Any], geographic: bool) -> Positions:
    """Read the places' latitudes and longitudes or, unless `geographic`, y and x. `keys` are those of `series.read`."""
    files = find_files(paths, (*reader.SUFFIXES, *containers.SUFFIXES))
    table = None
    if (
        len(files) == 1
        and not files[0].lower().endswith(containers.SUFFIXES)
        and not (keys["attributes"] or keys["position"])
    ):
        given = {each.name: keys[each.name] for each in fields(ReadOptions) if keys.get(each.name) is not None}
        table = _read_table(files[0], ReadOptions(**given))
    # A table of one station's series may give the position above its header.
    places = _of_table(table, geographic) if table and not table.facts else _of_series(paths, keys, geographic)
    if not len(places.ids):
        raise UserError(f"{listing(paths)} lists no place.")
    if geographic and (wrong := (np.abs(places.north) > 90) | (places.east < -180) | (places.east > 360)).any():
        raise UserError(
            f"{listing(places.ids[wrong])} can't lie at latitude {places.north[wrong][0]:g}, longitude "
            f"{places.east[wrong][0]:g}. Give decimal degrees, and check that the two are not swapped."
        )
    on_land = (places.elevation >= LOWEST) & (places.elevation <= HIGHEST)
    return replace(places, elevation=np.where(on_land, places.elevation, np.nan))


def _read_table(file: str, options: ReadOptions) -> Table:
    try:
        return reader.read_table(file, options)
    except reader.NoTable:
        return reader.read_table(file, replace(options, header_line=1))


def _position_columns(names: Sequence[str], geographic: bool, origin: str) -> list[str]:
    """Find among some names those of the position and, if there is one, of the elevation."""
    patterns = OTHER_ANGLES if geographic else PROJECTED
    found = {axis: name for axis, word in patterns.items() for name in reversed(names) if word.fullmatch(keyword(name))}
    found |= position_names(names) if geographic else {}
    if len(found) < 2:
        why = "" if geographic else ", since the model's grid has no latitudes"
        raise UserError(f"{origin} needs the columns {' and '.join(patterns)}{why}. It has {listing(names)}.")
    heights = [name for name in names if ELEVATION.fullmatch(keyword(name))]
    heights.sort(key=lambda name: not re.search("elev|alt", keyword(name)))  # A height may be that of a sensor.
    return [*(found[axis] for axis in patterns), *heights[:1]]


def _in_metres(values: np.ndarray, name: str, units: str | None) -> np.ndarray:
    suffix = ELEVATION.fullmatch(keyword(name))
    units = units or (suffix[1] if suffix else None) or "m"
    if (size := 1.0 if re.fullmatch(r"m\W*(a\.?m?\.?s\.?l|msl|ü.*)\.?", units) else size_in("m", units)) is None:
        raise UserError(f"{name} is in {units}, which is no length. Give the elevation in metres or feet.")
    return values * size


def _id_columns(table: Table, taken: Sequence[str]) -> list[str]:
    """Find the columns of the site ids.

    These are the columns in `site_column`. Without that key, it is the first of: a column that is named like an id or a
    name, a column of words, and a first column whose values are all distinct.
    """
    if table.options.site_column:
        return [
            named_column("data.site_column", name, table.header, table.file)
            for name in listed(table.options.site_column)
        ]
    others = [name for name in table.header if name not in taken and keyword(name) not in TIME_WORDS]
    words = [name for name in others if not holds_numbers(table.cells[name])]
    first = [name for name in table.header[:1] if name in others and table.cells[name].is_unique]
    return [*site_columns(table), *filter(None, [name_column(others)]), *words, *first][:1]


def _of_table(table: Table, geographic: bool) -> Positions:
    columns = _position_columns(table.header, geographic, table.file)
    is_timed = any(keyword(name) in TIME_WORDS.difference(ZONE_WORDS) for name in table.header)
    north, east, *heights = (to_numbers(table, name).astype(float) for name in columns)
    elevation = np.full(len(north), np.nan)
    if heights:
        units = table.attrs.get(columns[2], {}).get("units") or stated_units(columns[2])
        elevation = _in_metres(heights[0], columns[2], units)
    if labels := _id_columns(table, columns):
        ids = site_ids(table, labels, "").astype(str).to_numpy()
    else:
        ids = np.full(len(north), file_id(table.file)) if is_timed else np.arange(1, len(north) + 1).astype(str)
    by_id = pd.DataFrame({"north": north, "east": east, "elevation": elevation}).groupby(ids, sort=False)
    moves = ((by_id.max() - by_id.min())[["north", "east"]] > SAME_PLACE).any(axis=1)
    if moves.any():
        fault = f"{table.file} gives several positions for {listing(moves.index[moves])}."
        if not is_timed:
            raise UserError(f"{fault} Give each place an id of its own, or name their column with data.site_column.")
        log.warning(f"{fault} The last is taken.")
    last = by_id.last()
    north, east, elevation = last.to_numpy().T
    return Positions(last.index.to_numpy(object), north, east, elevation, is_timed and len(last) < len(ids))


def _of_series(paths: list[str], keys: Mapping[str, Any], geographic: bool) -> Positions:
    """Take the positions from station NetCDF, or from tables that the reader of series puts together."""
    available = series.read(paths, [], **keys).attrs["available"]
    columns = _position_columns(available, geographic, listing(paths))
    tidy = series.read(paths, columns, **keys)
    north, east, *heights = (tidy[name].max("time") if "time" in tidy[name].dims else tidy[name] for name in columns)
    elevation = np.full(north.shape, np.nan)
    if heights:
        elevation = _in_metres(heights[0].to_numpy(), columns[2], heights[0].attrs.get("units"))
    ids, has_series = tidy["site"].to_numpy().astype(object), tidy.sizes.get("time", 0) > 0
    return Positions(ids, north.to_numpy().astype(float), east.to_numpy().astype(float), elevation, has_series)
