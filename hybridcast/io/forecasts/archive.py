"""The reader of `data.forecasts`: from its files to the parts of the archive."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from hybridcast.core.forecast_settings import ForecastSettings
from hybridcast.core.registry import keywords
from hybridcast.core.units import spell_units
from hybridcast.io import containers
from hybridcast.io.forecasts.datasets import ForecastDataset, selected
from hybridcast.io.forecasts.parts import SITE, Labels, Part
from hybridcast.io.forecasts.tables import ForecastTable
from hybridcast.io.maps.axes import check_selection
from hybridcast.io.maps.tidy import GridCache, grid
from hybridcast.io.missing import plain_key
from hybridcast.io.named_dates import without_dates
from hybridcast.io.paths import file_id, file_name
from hybridcast.io.sites import series
from hybridcast.io.sites.joining import undated_id
from hybridcast.io.sites.patterns import fields_of
from hybridcast.io.tables import reader
from hybridcast.io.tables.table import ReadOptions

# This id stands for the site of a file that names none, until all the files are known.
NO_ID = ""
# The archive has this attribute if its one site has no id in the files, and so is the run's, whatever that is called.
UNNAMED_SITE = "unnamed_site"
# The archive takes these keys of the readers of observations, with their types and defaults.
OF_SERIES_ALONE = ("sites", "attributes", "product", "position", "area", "columns")
READING_KEYS = {
    key: accepted
    for key, accepted in (keywords(series.read, skip=2) | keywords(grid, skip=2)).items()
    if key not in OF_SERIES_ALONE
}


def read_options(keys: Mapping[str, Any]) -> ReadOptions:
    """Gather those of some reading keys that say how to read a table."""
    given = {each.name: keys[each.name] for each in fields(ReadOptions) if keys.get(each.name) is not None}
    select = {dim: label for dim, label in given.get("select", {}).items() if label is not None}
    return replace(ReadOptions(**given), select=select, as_written=False)


def read_parts(settings: ForecastSettings, keys: Mapping[str, Any]) -> tuple[list[Part], dict[str, str]]:
    """Return the parts of all files, and the archive's attributes. `keys` has a value for each of `READING_KEYS`."""
    options, max_unpacked_gb, file_pattern = read_options(keys), keys["max_unpacked_gb"], keys["file_pattern"]
    found = series.data_files(settings.path, [], max_unpacked_gb)
    stated = fields_of(found, file_pattern) if file_pattern else {file: {} for file in found}
    grids, parts = GridCache({axis: ends for axis, ends in (keys["region"] or {}).items() if ends}), []
    for file, in_path in stated.items():
        site = in_path.get("site") or keys["site_id"] or NO_ID
        for source in _open(file, settings, options, max_unpacked_gb, is_alone=len(found) == 1):
            own = source.parts(site) if isinstance(source, ForecastTable) else source.parts(site, options, grids)
            parts += [replace(part, name=in_path.get("variable", part.name)) for part in own]
    by_key = {plain_key(name): {"units": spell_units(unit)} for name, unit in (keys["units"] or {}).items()}
    parts = [replace(part, attrs={**part.attrs, **by_key.get(plain_key(part.name), {})}) for part in parts]
    return _with_site_ids(parts)


def is_container(file: str) -> bool:
    name = file_name(file).lower()
    if name.endswith(containers.SUFFIXES) or Path(file).is_dir():
        return True
    # NCEP's files end in their lead, as gfs.t00z.pgrb2.0p25.f024 does.
    return not name.endswith(reader.SUFFIXES) and Path(file).is_file() and containers.is_grib(Path(file))


def _open(
    file: str, settings: ForecastSettings, options: ReadOptions, max_unpacked_gb: float, is_alone: bool
) -> Iterator[ForecastTable | ForecastDataset]:
    if not is_container(file):
        yield ForecastTable(reader.read_table(file, options), settings)
        return
    datasets = containers.open_container(file, max_unpacked_gb=max_unpacked_gb)
    if is_alone:
        check_selection(datasets, options.select or {})
    for dataset in datasets:
        if is_alone or not containers.is_stray_forecast(dataset, settings.path):
            yield ForecastDataset(selected(dataset, options.select or {}), settings)


def _with_site_ids(parts: Sequence[Part]) -> tuple[list[Part], dict[str, str]]:
    """Name the sites that the files don't. Files that differ only in their dates or variables are of one site."""
    unnamed = [part for part in parts if SITE in part.labels and list(part.labels[SITE].values) == [NO_ID]]
    files = dict.fromkeys(part.file for part in unnamed)
    ids = {file: undated_id(file) for file in files}
    stems = {file: without_dates(file_id(file)) or Path(file).parent.name for file in files}
    owners = {(part.name, stems[part.file]) for part in unnamed}
    is_lone = len(owners) == len({name for name, _ in owners})
    if is_lone:
        ids = {file: file_id(file) if len(files) == 1 else next(iter(stems.values())) for file in files}
    elif len(files) == len(set(stems.values())):
        ids = {file: file_id(file) for file in files}
    named = {part: replace(part, labels={**part.labels, SITE: Labels.of(ids[part.file])}) for part in unnamed}
    attrs = {UNNAMED_SITE: "true"} if is_lone and len(unnamed) == len(parts) else {}
    return [named.get(part, part) for part in parts], attrs
