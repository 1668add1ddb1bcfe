"""The data sources, each of which reads its files into one tidy Dataset, of maps or of sites."""

import inspect
import logging
import pkgutil
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, partial
from glob import has_magic
from pathlib import Path
from typing import Any, TypeAlias, cast

import pandas as pd
import xarray as xr

from hybridcast.core.categories import with_legend
from hybridcast.core.data_settings import DataSettings
from hybridcast.core.domain import POSITION_UNITS
from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.core.grid_settings import grid_file
from hybridcast.core.registry import checked, keywords, resolve
from hybridcast.core.settings import is_own_code
from hybridcast.core.split_settings import SplitSettings
from hybridcast.data.downscaling import with_coarse
from hybridcast.data.forecasts.source import located_forecasts
from hybridcast.data.indices import with_indices
from hybridcast.data.insolation import with_potential_radiation
from hybridcast.data.regridding.alignments import ChosenGrid, Regridding
from hybridcast.data.roles import COARSE, SOURCE_NAME, available, by_level
from hybridcast.data.stations import with_positions
from hybridcast.data.uniform_drivers import with_uniform_drivers
from hybridcast.io.containers import close_later
from hybridcast.io.forecasts.observed import is_among
from hybridcast.io.maps.axes import find_plane
from hybridcast.io.maps.meshes import holds_mesh
from hybridcast.io.maps.names import short_name
from hybridcast.io.maps.tidy import tidy_maps
from hybridcast.io.maps.trajectories import tidy_trajectories
from hybridcast.io.missing import ALL, by_variable, plain_key
from hybridcast.io.paths import Paths, absolute, file_id, file_name, fingerprint, is_url, path_options
from hybridcast.io.reader import Reader
from hybridcast.io.sites.ids import SiteChoice, wanted_sites
from hybridcast.io.sites.stations import NAMELESS, tidy_sites
from hybridcast.io.tables.reader import as_table, write_parquet
from hybridcast.io.tables.table import ReadOptions
from hybridcast.io.tables.timeless import is_undated
from hybridcast.io.tables.times import SAMPLED_ROWS
from hybridcast.io.validity import valid_values

log = logging.getLogger(__name__)
GRID = "hybridcast.io.maps.tidy:grid"
SERIES = "hybridcast.io.sites.series:read"
READERS = {
    "grid": GRID,
    "mesh": GRID,
    "points": "hybridcast.io.points:read",
    "era5": GRID,
    "weatherbench": GRID,
    "demo": GRID,
    "demo_rain": GRID,
    "series": SERIES,
    "demo_sites": SERIES,
    "demo_respiration": SERIES,
    "demo_tower": SERIES,
    "ensar": SERIES,
    "camels": "hybridcast.io.sites.camels:read",
    "caravan": "hybridcast.io.sites.caravan:read",
    "fluxnet": "hybridcast.io.sites.fluxnet:read",
    "ett": "hybridcast.io.sites.ett:read",
    "wells": "hybridcast.io.sites.wells:read",
}
# What finds, fetches or simulates a source's files when data.path is not given.
LOCATORS = {
    "era5": "hybridcast.io.maps.download:locate_era5",
    "weatherbench": "hybridcast.io.maps.download:locate_weatherbench",
    "demo": "hybridcast.io.synthetic.atmosphere:demo_file",
    "demo_rain": "hybridcast.io.synthetic.showers:demo_file",
    "demo_sites": "hybridcast.io.synthetic.sites:catchments_file",
    "demo_respiration": "hybridcast.io.synthetic.sites:respiration_file",
    "demo_tower": "hybridcast.io.synthetic.tower:demo_file",
}
# The one file that a source reads of a folder, which may hold others.
FILE_NAMES = {"ensar": "ecmwf_ens_t2m.nc"}
# What finds a source's table of each site's periods, when data.split gives no dates.
PERIOD_TABLES = {"wells": "hybridcast.io.sites.wells:periods_table"}
PRODUCTS = {"era5": "ERA5", "weatherbench": "ERA5", "camels": "CAMELS", "caravan": "Caravan", "fluxnet": "FLUXNET"}
PACKING = {"scale_factor", "add_offset"}
# A lone site takes its id from its file's name. This name gives the id of a Dataset that names no site.
TABLE = "site.parquet"
Data: TypeAlias = xr.Dataset | pd.DataFrame | Paths


def data_name(data: DataSettings) -> str:
    """Name the data for a title: by its product, or else by its file or folder, and never by a whole path."""
    if data.source in PRODUCTS or not data.path:
        return PRODUCTS.get(data.source, data.source)
    first = data.path[0].rstrip("/")
    if len(data.path) > 1 or has_magic(file_name(first)):
        first = first.partition("?")[0].rpartition("/")[0] if is_url(first) else str(Path(first).absolute().parent)
    return file_name(first) or data.source


def looks_like_maps(dataset: xr.Dataset) -> bool:
    maps = (each.ndim > 2 or (each.ndim == 2 and find_plane(dataset, each.dims)) for each in dataset.values())
    return "site" not in dataset.dims and (holds_mesh(dataset) or any(maps))


def preset_of(data: xr.Dataset | pd.DataFrame, has_time: bool = False) -> str:
    """Name the preset that suits the data. A DataFrame without dates is a table, unless it surely `has_time`."""
    if isinstance(data, pd.DataFrame) and not has_time:
        head = as_table(data.head(SAMPLED_ROWS).copy(), "the DataFrame", ReadOptions(as_written=False))
        if is_undated(head):
            log.info("The DataFrame has no dates, so its rows are taken as samples, with data=table.")
            return "table"
    return "grid" if isinstance(data, xr.Dataset) and looks_like_maps(data) else "series"


def save_data(data: xr.Dataset | pd.DataFrame, folder: Path) -> Path:
    """Write the data to a file, whose name gives a lone site the id that `predict` would give it."""
    if isinstance(data, pd.DataFrame):
        return write_parquet(data, folder / TABLE)
    path = folder / f"{file_id(data.encoding.get('source') or NAMELESS)}.nc"
    # Limits and flags in packed numbers would lose their meaning with the packing.
    packed = [name for name in data.data_vars if PACKING & data.variables[name].encoding.keys()]
    data = data.assign({name: valid_values(data.variables[name], name, "the Dataset") for name in packed})
    try:
        data.drop_encoding().to_netcdf(path, engine="netcdf4")
    except (TypeError, ValueError) as error:
        raise UserError(f"The Dataset can't be stored as NetCDF: {error}") from error
    return path


def tidy(dataset: xr.Dataset, names: Collection[str] | None, maps: bool, options: dict[str, Any]) -> xr.Dataset:
    """Bring a user's Dataset into the tidy form, with those of the reading `options` that apply to it."""
    function: Any = tidy_maps if maps else tidy_sites
    given = {key: options[key] for key in keywords(function, 2) if options.get(key) is not None}
    if maps:
        select = given.pop("select", None)
        return tidy_trajectories(partial(function, **given), [dataset], names, select)
    return function([dataset], names, **given)


def with_own_file(data: DataSettings) -> DataSettings:
    """Put the file that `FILE_NAMES` gives a source in the place of each folder that holds it."""
    if (name := FILE_NAMES.get(data.source)) is None:
        return data

    def narrowed(paths: list[str]) -> dict[str, Any]:
        return {"path": [str(file) if (file := Path(path, name)).is_file() else path for path in absolute(paths)]}

    forecasts = data.forecasts and data.forecasts.model_copy(update=narrowed(data.forecasts.path))
    return data.model_copy(update=narrowed(data.path) | {"forecasts": forecasts})


class Source:
    """The files that the `data.*` keys name, and the reader that `data.source` chooses for them.

    Maps end on the grid that the keys choose, unless another `regridding` is given.
    """

    def __init__(self, data: DataSettings, key: str = "data.source", regridding: Regridding | None = None) -> None:
        self.data, self.cache = with_own_file(data), data.open_cache()
        self.regridding = regridding or ChosenGrid(data)
        self.reader = resolve(key, data.source, READERS)
        self.locator = resolve(key, data.source, LOCATORS) if data.source in LOCATORS else None
        reading, locating = keywords(self.reader, skip=2), keywords(self.locator) if self.locator else {}
        if isinstance(sites := data.options.get("sites"), int | list) and not is_own_code(data.source):
            wanted_sites(cast(SiteChoice, sites))  # It explains an id that YAML took for a number.
        options = checked("data.", data.options, reading | locating, siblings=DataSettings.model_fields)
        self.reading = {key: options[key] for key in reading}
        self.locating = {key: options[key] for key in locating}

    @cached_property
    def paths(self) -> list[str]:
        """Return the absolute paths of the data, so that a checkpoint finds it from any folder."""
        paths: Sequence[str | Path] = self.data.path
        if not paths and self.locator:
            with self.cache.in_use():
                found = self.locator(**self.locating)
            paths = found if isinstance(found, list) else [found]
        if not paths and not is_own_code(self.data.source):
            raise UserError("data.path is not set. Give a file, folder, glob or URL, as in data.path=~/my-data.")
        return absolute(paths)

    @cached_property
    def side_files(self) -> dict[str, str]:
        """Return the options that name files, such as a table of attributes, by their absolute paths."""
        return path_options(self.reader, self.reading)

    @property
    def coarse_paths(self) -> list[str]:
        return absolute(self.data.coarse.path) if self.data.coarse else []

    def located_split(self) -> SplitSettings:
        """Return `data.split` with its table named in full, which may be the source's own."""
        split = self.data.split
        if split.table:
            return split.model_copy(update={"table": absolute([split.table])[0]})
        if self.data.source in PERIOD_TABLES and not (split.train or split.val or split.test):
            return split.model_copy(update={"table": pkgutil.resolve_name(PERIOD_TABLES[self.data.source])(self.paths)})
        return split

    def located(self) -> DataSettings:
        """Return the settings with their files named in full. Synthetic data needs no path: it can be made again."""
        synthetic = not self.data.path and self.locator and not self.locating
        if series := self.data.series:
            reader = resolve("data.series.source", series.options.get("source", "series"), READERS)
            series = series.model_copy(update={"path": absolute(series.path)} | path_options(reader, series.options))
        coarse = self.data.coarse and self.data.coarse.model_copy(update={"path": self.coarse_paths})
        published = self.data.published and absolute([self.data.published])[0]
        paths: dict[str, Any] = {"series": series, "coarse": coarse, "published": published}
        paths["path"] = [] if synthetic else self.paths
        paths["grid"] = grid_file(self.data.grid) or self.data.grid
        paths["forecasts"] = self.data.forecasts and located_forecasts(self.data)
        return self.data.model_copy(update=paths | {"split": self.located_split()} | self.side_files)

    def fingerprint(self) -> str:
        """Return a text that changes whenever reading would give something else."""
        own_code = [inspect.getfile(self.reader)] if is_own_code(self.data.source) else []
        # A side file that is missing is left for the reader to report.
        sides = [path for path in self.side_files.values() if is_url(path) or has_magic(path) or Path(path).exists()]
        sides += filter(None, [grid_file(self.data.grid)])
        files = fingerprint([*self.paths, *self.coarse_paths, *sides, *own_code])
        if forecasts := self.data.forecasts:  # Its keys say at what times the observations in an archive are.
            is_shared = [is_among(path, self.paths) for path in forecasts.path]
            files += f" {is_shared} {forecasts.model_dump_json(include=forecasts.READING)}"
        if (trajectories := self.data.reading_rules.trajectories) is not None:
            files += f" {trajectories}"
        files += " as points" if self.data.as_points else ""
        return f"{files} {READERS.get(self.data.source, self.data.source)} {sorted(self.reading.items())}"

    def read(self, names: Collection[str] | None) -> xr.Dataset:
        """Read the named variables, or all, into a tidy Dataset, with any coarse inputs."""
        if self.data.coarse is not None:
            return with_coarse(self.read_path, self.read_coarse, names, self.data.coarse)
        dataset = self.read_path(names)
        if not is_own_code(self.data.source):
            _note_unknown_variables(self.reading.get("missing_values"), dataset)
        return dataset

    def read_coarse(self, names: Collection[str] | None) -> xr.Dataset:
        """Read the coarse maps whole, since interpolation needs the cells just beyond a region."""
        options = {key: self.reading[key] for key in ("missing_values", "max_unpacked_gb") if key in self.reading}
        try:
            with self.cache.in_use():
                read = partial(pkgutil.resolve_name(GRID), self.coarse_paths, **options)
                return renaming(self.data.reading_rules.applied_to(read), of_coarse_maps(self.data.names))(names)
        except UserError as error:
            raise UserError(f"In data.coarse.path: {str(error).removeprefix('data.path: ')}") from error

    def read_path(self, names: Collection[str] | None, ahead: int = 0) -> xr.Dataset:
        """Read `data.path`, with up to `ahead` seconds of any forcings of time alone beyond its last map."""
        read = self.regridding.applied_to(self._read)
        if READERS.get(self.data.source) == GRID:
            read = with_uniform_drivers(read, self.data, self.paths, ahead)
        return as_settings_say(read, self.data)(names)

    def _read(self, names: Collection[str] | None) -> xr.Dataset:
        with self.cache.in_use():
            dataset = self.reader(self.paths, names, **self.reading)
        if not is_own_code(self.data.source):
            return dataset
        close_later(dataset.close)
        return tidy(dataset, names, looks_like_maps(dataset), {})


def _note_unknown_variables(missing_values: Any, dataset: xr.Dataset) -> None:
    """Warn of entries of `data.missing_values` that apply to no variable, and so mask nothing."""
    names = [*available(dataset), *(str(name) for name in dataset if SOURCE_NAME not in dataset[name].attrs)]
    spellings = {plain_key(each) for name in names for each in (name, short_name(name))}
    for key in by_level(dict.fromkeys(by_variable(missing_values)), names):
        if key != ALL and spellings.isdisjoint(map(plain_key, (key, short_name(key)))):
            log.warning(f"data.missing_values names {key}, which the files lack. {did_you_mean(key, names)}")


def of_coarse_maps(given: Mapping[str, str]) -> dict[str, str]:
    """Return the entries of `data.names` that concern the coarse maps, without their prefix."""
    return {name.removeprefix(COARSE): other for name, other in given.items() if name.startswith(COARSE)}


def as_settings_say(read: Reader, data: DataSettings) -> Reader:
    """Wrap a reader so that it follows the reading rules, takes the model's names, and adds the computed variables."""
    renamed = renaming(data.reading_rules.applied_to(read), data.names)
    return with_positions(with_indices(with_potential_radiation(with_legends(renamed, data)), data), data)


def with_legends(read: Reader, data: DataSettings) -> Reader:
    """Wrap a reader so that the variables in `data.legends` have those, in place of any in their files."""

    def explained(names: Collection[str] | None) -> xr.Dataset:
        tidy = read(names)
        for name in data.legends.keys() & tidy.keys():
            tidy.variables[name].attrs |= with_legend(data.legends[name])
        return tidy

    return explained


def renaming(read: Reader, given: Mapping[str, str]) -> Reader:
    """Wrap a reader so that it takes and returns the model's names, which `given` maps to those in the files.

    On maps, the coordinates count as variables.
    """

    def renamed(names: Collection[str] | None) -> xr.Dataset:
        if names is None or not given:
            return read(names)
        keys = by_level({key: key for key in given}, names)
        in_files = {name: given[key] + name.removeprefix(key) for name, key in keys.items() if name in names}
        dataset = read(list(dict.fromkeys(in_files.get(name, name) for name in names)))
        variables = {}
        for name, other in in_files.items():
            if other not in dataset.variables:
                hint = did_you_mean(other, available(dataset))
                raise UserError(f"data.names.{name}={other}: the data lacks it. {hint}")
            units = {"units": POSITION_UNITS[other]} if other in POSITION_UNITS else {}
            source = dataset[other]
            variables[name] = xr.Variable(source.dims, source.data, source.attrs | units | {SOURCE_NAME: other})
        # A variable of the model's that is called `latitude` is that coordinate already.
        return dataset.assign({name: each for name, each in variables.items() if name not in dataset.coords})

    return renamed
