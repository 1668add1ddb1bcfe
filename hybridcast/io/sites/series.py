"""The general reader of site time series, from text tables, workbooks, Parquet, NetCDF or zarr."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import xarray as xr

from hybridcast.core.errors import UserError, listing
from hybridcast.core.reading_rules import reading_rules
from hybridcast.io import containers
from hybridcast.io.forecasts.observed_datasets import observations_of
from hybridcast.io.missing import MissingValues
from hybridcast.io.paths import FileOrText, Location, file_id, file_name, find_files
from hybridcast.io.reader import Names
from hybridcast.io.sites import products
from hybridcast.io.sites.attributes import as_depths, attribute_records, with_stated_statics, with_stated_units
from hybridcast.io.sites.ids import keep_wanted, wanted_sites
from hybridcast.io.sites.joining import join_parts, name_values_by_file, phrases, undated_id
from hybridcast.io.sites.patterns import fields_of
from hybridcast.io.sites.records import Record, assemble
from hybridcast.io.sites.stations import check_selection, dataset_records
from hybridcast.io.sites.tabular import read_records
from hybridcast.io.tables import reader
from hybridcast.io.tables.table import ReadOptions, listed, match_names
from hybridcast.io.tables.workbooks import is_workbook

log = logging.getLogger(__name__)

# These files lie beside the data in a download. The DWD describes each station in a dozen tables, and Excel keeps a
# lock beside a workbook that is open.
NOT_DATA = re.compile(r"(readme|licen[sc]e|metadaten|published_nse)([-_. ].*)?|~\$.*", re.IGNORECASE)


def data_files(paths: list[str], beside: Collection[object], max_unpacked_gb: float) -> list[str]:
    """Find the data files, unpacking ZIPs of tables. `beside` names files to skip, such as the table of statics."""
    others = {Path(path).expanduser().resolve() for path in beside if isinstance(path, str)}
    files = []
    for file in find_files(paths, (*reader.SUFFIXES, *containers.SUFFIXES)):
        if containers.holds_tables(file):
            files += find_files([str(containers.unpacked(Path(file), file, max_unpacked_gb))], reader.SUFFIXES)
        else:
            files.append(file)
    files = [f for f in files if Path(f).resolve() not in others and not NOT_DATA.fullmatch(file_id(f))] or files
    # A workbook among other files is as a rule their description, or their source.
    found = [file for file in files if is_workbook(file) and not any(map(is_workbook, paths))]
    if found and len(found) < len(files):
        log.info(f"Workbooks among other files are left out: {listing(found)}. To read them, name them in data.path.")
        return [file for file in files if file not in found]
    return files


@dataclass
class Files:
    """The files of data.path, with the `site`, `variable` and `product` that the user states for each."""

    paths: list[str]
    stated: Mapping[str, Mapping[str, str]]
    names: Names
    options: ReadOptions
    max_unpacked_gb: float
    # These are the dimensions of the Datasets that have been read.
    dims: set[Hashable] = field(default_factory=set)

    def records(self, chosen: Names) -> list[Record]:
        """Read the `chosen` sites, or all. Where files are named for their sites, those of others are never opened."""
        found = {file: self._read(file, chosen) for file in self.stated if self._may_hold(file, chosen)}
        answered = {name for records in found.values() for each in records for name in self._answers_to(each)}
        if chosen is not None and not set(chosen) <= answered:
            found |= {file: self._read(file, chosen) for file in self.stated if file not in found}
        records = self._with_products_apart(found)
        if self.options.site_column is None and not any("site" in each for each in self.stated.values()):
            records = join_parts(records, chosen or (), self.options.as_written)
        return keep_wanted(name_values_by_file(records) if self.names is None else records, chosen)

    def _with_products_apart(self, by_file: Mapping[str, list[Record]]) -> list[Record]:
        by_product: dict[str, list[Record]] = defaultdict(list)
        for file, records in by_file.items():
            by_product[self.stated[file].get("product", "")] += records
        others = by_product.pop("", [])
        of_products = products.told_apart(by_product, self.names)
        return [*of_products, *products.not_of_products(others, of_products)]

    def _may_hold(self, file: str, chosen: Names) -> bool:
        if chosen is None or "site" in self.stated[file]:
            return chosen is None or self.stated[file]["site"] in chosen
        words = set() if self.options.as_written else phrases(file_id(file))
        return not {file_id(file), undated_id(file), *words}.isdisjoint(chosen)

    def _answers_to(self, record: Record) -> set[str]:
        return {record.site, undated_id(record.origin)}

    def _read(self, file: str, chosen: Names) -> list[Record]:
        site, variable, product = (self.stated[file].get(key) for key in ("site", "variable", "product"))
        names = products.names_in_files(self.names, product) if product else self.names
        if site is not None and chosen is not None and site not in chosen:
            return [Record(site, file)]
        if file_name(file).lower().endswith(containers.SUFFIXES) or Path(file).is_dir():
            records = self._read_container(file, names, None if site or chosen is None else {*chosen, file_id(file)})
        else:
            records = read_records(file, names, self.options, None, None if site else chosen, variable)
        return records if site is None else _of_one_site(records, site)

    def _read_container(self, file: str, names: Names, wanted: Names) -> list[Record]:
        records = []
        for ds in containers.open_container(file, max_unpacked_gb=self.max_unpacked_gb):
            with ds:
                if len(self.stated) > 1 and containers.is_stray_forecast(ds, self.paths):
                    continue
                self.dims.update(ds.dims)
                for observed in observations_of(ds, names, self.options):
                    records += dataset_records(observed, names, file, file_id(file), wanted, self.options)
        return records


def _of_one_site(records: Sequence[Record], site: str) -> list[Record]:
    """Give a file's records the id that the user states, unless the file itself names several sites."""
    for origin in {record.origin for record in records}:
        if len(ids := sorted({record.site for record in records if record.origin == origin})) > 1:
            raise UserError(
                f"{origin} holds the sites {listing(ids)}, so it can't be the one site {site}. Leave out data.site_id, "
                "or the {site} of data.file_pattern. To choose among sites, set data.sites."
            )
    return [replace(record, site=site) for record in records]


def _statics(attributes: str, names: Names, options: ReadOptions, ids: Collection[str]) -> list[Record]:
    records = []
    for file in find_files([attributes], reader.SUFFIXES):
        if not (statics := attribute_records(file, names, options, ids)):
            raise UserError(
                f"data.attributes is {file}, which has a row for none of the sites, such as {min(ids)}. "
                "Give it a column `site` with their ids."
            )
        records += statics
    return records


def read(
    paths: list[str],
    names: Names,
    *,
    #: The sites to read: a list of ids, or a text file with one id on each line. `null` reads all. With `data=camels`,
    #: `benchmark` is the benchmark's 531 basins.
    sites: list[str] | FileOrText | None = None,
    #: A table of statics, with a row for each site.
    attributes: Location | None = None,
    #: Take all the files as one site with this id.
    site_id: str | None = None,
    #: What the files' paths mean, as in `'{site}/{variable}.csv'`. Files that don't fit are left out.
    file_pattern: str | None = None,
    #: The forcing products to read, as their files or folders are named, such as `daymet` or `[daymet,nldas]`. With
    #: several, variables get names such as `prcp_daymet`.
    product: str | list[str] | None = None,
    #: The `[latitude,longitude]` of a single site.
    position: tuple[float, float] | None = None,
    #: The catchment's area in km², or the name of the static that holds it. Discharge is then converted to mm a day.
    area: float | str | None = None,
    #: The units of a variable, in place of what the files say, as in `data.units.flow=m3/s`.
    units: dict[str, str] | None = None,
    #: The column of times, or several such as `[year,month,day]`. `null` finds it by itself.
    time_column: str | list[str] | None = None,
    #: The column or dimension of the sites' ids, or several columns. `''` takes the ids from the files' names.
    site_column: str | list[str] | None = None,
    #: The column that names each row's variable, in a long table. `''` says that there is none.
    variable_column: str | None = None,
    #: A name for each column, in place of any header. For series, `sites` says that each column is a site.
    columns: list[str] | Literal["sites"] | None = None,
    #: The sheet to read from a workbook.
    sheet: str | None = None,
    #: How dates are written: a `strptime` layout such as `'%d/%m/%Y'`, or a count such as `'days since 1899-12-30'`.
    date_format: str | None = None,
    #: The zone of times that are written without one, such as `Europe/Berlin`. They are converted to UTC.
    timezone: str | None = None,
    #: Further words or numbers that mean "no value", for all variables as in `[E,99.9]`, or for one as in
    #: `data.missing_values.snow=[999]`.
    missing_values: MissingValues | None = None,
    #: The decimal mark, `'.'` or `','`. `null` finds it by itself.
    decimal: str | None = None,
    #: What separates the cells: one character, `tab` or `space`. `null` finds it by itself.
    delimiter: str | None = None,
    #: The line of the header, counted from 1. `null` finds it by itself.
    header_line: int | None = None,
    #: The encoding of text files, such as `cp1252` for old Windows exports.
    encoding: str = "utf-8",
    #: The label to keep along each NetCDF dimension other than site and time, as in `data.select.depth=20`.
    select: dict[str, Any] | None = None,
    max_unpacked_gb: float = 20,
) -> xr.Dataset:
    """Read tables of any shape, and station files. The keyword-only arguments are `data.*` keys."""
    options = ReadOptions(
        encoding=encoding,
        delimiter=delimiter,
        header_line=header_line,
        decimal=decimal,
        missing_values=missing_values,
        time_column=time_column,
        site_column=site_column,
        date_format=date_format,
        timezone=timezone,
        select=select,
        variable_column=variable_column,
        columns=columns,
        sheet=sheet,
        as_written=reading_rules().legacy,
    )
    if isinstance(area, int | float) and not 0 < area < math.inf:
        raise UserError(f"data.area is {area:g}. Give the catchment's area in km², or the name of a static with it.")
    chosen = wanted_sites(sites, encoding)
    found = data_files(paths, [attributes, sites], max_unpacked_gb)
    stated = fields_of(found, file_pattern) if file_pattern else {file: {} for file in found}
    if site_id:
        stated = {file: {"site": site_id} | fields for file, fields in stated.items()}
    for file in stated:
        if found_product := products.product_of(file, listed(product)):
            stated[file] |= {"product": found_product}
    # The static that holds the areas is read even if it has no role.
    unasked = (
        [area] if isinstance(area, str) and names is not None and not match_names([area], names, "data.area") else []
    )
    read_names = None if names is None else [*names, *unasked]
    files = Files(paths, stated, read_names, options, max_unpacked_gb)
    records = files.records(chosen)
    check_selection(select, files.dims)
    columns_found = {name for record in records for name in record.available}
    held = {each for each in listed(product) if any(name.endswith(f"_{each}") for name in columns_found)}
    held |= {fields["product"] for fields in stated.values() if "product" in fields}
    products.present_products(listed(product), held, names)
    if attributes is not None:
        records += _statics(attributes, read_names, options, {record.site for record in records})
    records = with_stated_statics(records, names, position, None if isinstance(area, str) else area)
    ds = assemble(with_stated_units(records, units) if units else records, products.with_families(read_names, records))
    ds = products.with_named_products(ds, listed(product))
    return ds if area is None else as_depths(ds, area).drop_vars(unasked)
