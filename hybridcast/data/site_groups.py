"""Where sites lie, and the groups that a split keeps whole: those that share an attribute, or lie near each other."""

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.domain import chord, unit_vectors
from hybridcast.core.errors import UserError, listing
from hybridcast.core.terminal import quietly
from hybridcast.data.roles import static_values
from hybridcast.data.sources import Source
from hybridcast.data.store import Index
from hybridcast.io.containers import closing_files
from hybridcast.io.sites.attributes import attribute_texts
from hybridcast.io.tables.table import ReadOptions

POSITION = ["latitude", "longitude"]
Texts = dict[str, dict[str, str]]  # By attribute, and then by site.


def site_groups(sites: Sequence[str], target: str, data: DataSettings) -> np.ndarray:
    """Number each site's group, from 0. `target` is any series that the sites have."""
    split, groups = data.split, np.arange(len(sites))
    if not split.groups_sites:
        return groups
    if data.series:
        raise UserError("data.split.group and data.split.distance_km are for the sites of data.path, not data.series.")
    if split.group:
        (values,) = _attributes(sites, target, data, "group", [split.group])
        groups = pd.factorize(pd.Series(values))[0]
    if split.distance_km:
        north, east = np.array(_attributes(sites, target, data, "distance_km", POSITION), float)
        groups = join_neighbours(groups, north, east, split.distance_km)
    return groups


def join_neighbours(groups: np.ndarray, north: np.ndarray, east: np.ndarray, distance_km: float) -> np.ndarray:
    """Join the groups of any two sites within the distance on a great circle. Chains of neighbours become one group."""
    points, reach = unit_vectors(north, east), chord(distance_km)
    groups = groups.copy()
    for site, point in enumerate(points):
        near = np.linalg.norm(points - point, axis=1) <= reach
        groups[np.isin(groups, groups[near])] = groups[site]
    return pd.factorize(groups)[0]


def site_positions(index: Index, data: DataSettings) -> pd.DataFrame:
    """Return the `latitude` and `longitude` by site, for those sites that have them in the files."""

    def read(source: Source) -> Texts:
        try:
            return _read_statics(source, index.roles.targets[0], POSITION)
        except UserError:
            return {}

    found = {} if data.series else _cached(data, [list(index.sites), "positions"], read)
    positions = pd.DataFrame(found, columns=POSITION).astype(float).dropna()
    return positions[(positions["latitude"].abs() <= 90) & (positions["longitude"].abs() <= 360)]


def _cached(data: DataSettings, purpose: list[object], read: Callable[[Source], Texts]) -> Texts:
    """Return what `read` finds in the files. It is cached, since every fold and every report asks for it."""
    source = Source(data)

    def write(draft: Path) -> None:
        with closing_files(), quietly():
            draft.write_text(json.dumps(read(source)), encoding="utf-8")

    identity = json.dumps([source.fingerprint(), data.names, *purpose])
    file = source.cache.entry("attributes", hashlib.sha256(identity.encode()).hexdigest()[:24], write)
    return json.loads(file.read_text(encoding="utf-8"))


def _attributes(sites: Sequence[str], target: str, data: DataSettings, key: str, names: list[str]) -> list[list[str]]:
    """Return each attribute's value at each site, as text."""

    def read(source: Source) -> Texts:
        try:
            found = _read_texts(source, sites, names) if key == "group" else None
            return found or _read_statics(source, target, names)
        except UserError as error:
            raise UserError(f"data.split.{key} needs each site's {' and '.join(names)}. {error}") from error

    found = _cached(data, [list(sites), key, names], read)
    for name in names:
        if lacking := [site for site in sites if not found[name].get(site)]:
            raise UserError(
                f"data.split.{key} needs each site's {name}, and there is none for {listing(lacking)}. Give it in "
                "data.attributes, or leave them out of data.sites."
            )
    return [[found[name][site] for site in sites] for name in names]


def _read_texts(source: Source, sites: Sequence[str], names: list[str]) -> Texts | None:
    """Read columns of `data.attributes`, which may hold words. Return None if it lacks one of them."""
    if not (path := source.reading.get("attributes")):
        return None
    options = ReadOptions(**{key: source.reading[key] for key in ("encoding", "site_column") if key in source.reading})
    with source.cache.in_use():
        found = {name: attribute_texts(str(path), name, options, sites) for name in names}
    return found if all(found.values()) else None


def _read_statics(source: Source, target: str, names: list[str]) -> Texts:
    found = {}
    with source.read([target, *names]) as tidy:
        for name in names:
            if name not in tidy:
                raise UserError(f"The files lack {name}. Give it as a column of the table data.attributes.")
            variable = tidy[name]
            if "time" in variable.dims and (variable.max("time") > variable.min("time")).any():
                raise UserError(f"{name} varies in time.")
            found[name] = {
                str(site): str(value) for site, value in static_values(variable).to_series().dropna().items()
            }
    return found
