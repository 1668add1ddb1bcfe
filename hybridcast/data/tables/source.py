"""The sources of tables without time: their keys, and reading their files."""

import logging
from typing import Annotated, Any, ClassVar

from pydantic import Field, NonNegativeInt, PositiveFloat

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.core.registry import checked
from hybridcast.core.sections import Names, Section
from hybridcast.core.settings import parse
from hybridcast.core.units import spell_units
from hybridcast.data import sample_sources
from hybridcast.io.containers import MAP_SUFFIXES
from hybridcast.io.missing import ALL, MissingValues, by_variable, plain_key
from hybridcast.io.paths import absolute, file_name
from hybridcast.io.sites.series import data_files
from hybridcast.io.synthetic.soils import soils_file
from hybridcast.io.tables.reader import SUFFIXES
from hybridcast.io.tables.samples import Column, SampleTable, read_samples
from hybridcast.io.tables.table import ReadOptions

log = logging.getLogger(__name__)
# The keys that all data has, and that mean something for a table.
USED = {
    *sample_sources.USED,
    *("targets", "inputs", "forcings", "statics", "categories", "names", "transform", "bounds", "split", "calendar"),
}


class TableKeys(Section):
    #: The columns that name the samples. They are not predictors, and several tables are joined by them.
    id_column: Names = Field(default_factory=list)
    #: The columns that are not predictors.
    exclude: Names = Field(default_factory=list)
    units: dict[str, str] = Field(default_factory=dict)
    sheet: str | None = None
    columns: list[str] | None = None
    missing_values: MissingValues | None = None
    decimal: str | None = None
    delimiter: str | None = None
    header_line: int | None = None
    encoding: str = "utf-8"
    max_unpacked_gb: PositiveFloat = 20


class DemoKeys(TableKeys):
    #: The true Q10 of the simulated soils.
    q10: PositiveFloat = 1.8
    #: The number of simulated samples.
    rows: Annotated[int, Field(ge=20, le=10**7)] = 1200
    #: The seed of the simulated samples.
    seed: NonNegativeInt = 0


class TableSource:
    """The tables in `data.path`."""

    keys: ClassVar[type[TableKeys]] = TableKeys

    def __init__(self, data: DataSettings) -> None:
        self.data = data.model_copy(update={"path": absolute(data.path)})
        checked("data.", data.options, dict.fromkeys(self.keys.model_fields, (Any, None)), sorted(USED))
        self.options: Any = parse(self.keys, data.options, "data.")
        defaults, unused = (
            DataSettings(source=data.source, history=1, horizon=0),
            DataSettings.model_fields.keys() - USED,
        )
        given = [f"data.{key}" for key in sorted(unused) if getattr(data, key) != getattr(defaults, key)]
        given += [f"data.split.{key}" for key in ("train", "val", "test", "table", "block") if getattr(data.split, key)]
        if given or data.split.by == "time":
            raise UserError(
                f"{listing(given) or 'data.split.by=time'} means nothing for data={data.source}, whose rows have no "
                "time. Leave it out. Rows are split at random, by data.split.group or by data.split.distance_km."
            )

    @property
    def synthetic(self) -> bool:
        return False

    def files(self) -> list[str]:
        if not self.data.path:
            raise UserError("data.path is not set. Give a table, as in data.path=samples.csv.")
        files = data_files(self.data.path, (), self.options.max_unpacked_gb)
        tables = [file for file in files if file_name(file).lower().endswith(SUFFIXES)]
        if not tables and file_name(files[0]).lower().endswith(MAP_SUFFIXES):
            raise UserError(f"{files[0]} is no table. data={self.data.source} reads text, Parquet and workbooks.")
        return tables or files

    def read(self) -> SampleTable:
        reading = self.options.model_dump(include=ReadOptions.__dataclass_fields__.keys())
        with self.data.open_cache().in_use():
            table = read_samples(
                self.files(), ReadOptions(**reading, as_written=False, timeless=True), self.options.id_column
            )
        known = {ALL, *map(plain_key, table.headers)}
        for key, names in {
            "units": self.options.units,
            "missing_values": by_variable(reading["missing_values"]),
        }.items():
            for name in (name for name in names if plain_key(name) not in known and not self.data.names):
                log.warning(f"data.{key} names {name}, which the table lacks. {did_you_mean(name, table.headers)}")
        return table

    def column(self, table: SampleTable, header: str, is_category: bool = False) -> Column:
        """Read a column, with the unit that `data.units` gives it in place of any in the file."""
        values, attributes = table.column(header, is_category)
        stated = [unit for name, unit in self.options.units.items() if plain_key(name) == plain_key(header)]
        return Column(values, attributes | {"units": spell_units(stated[0])} if stated else attributes)


class DemoSource(TableSource):
    """Made-up soil samples, unless `data.path` names other tables."""

    keys = DemoKeys

    @property
    def synthetic(self) -> bool:
        return not self.data.path

    def files(self) -> list[str]:
        options = self.options
        return [str(soils_file(options.q10, options.rows, options.seed))] if self.synthetic else super().files()


def table_source(data: DataSettings) -> TableSource:
    return {"table": TableSource, "demo_table": DemoSource}[data.source](data)


def read_columns(table: SampleTable, data: DataSettings) -> dict[str, Column]:
    """Read the targets and predictors of settings in which those are written out."""
    source = table_source(data)
    return {
        name: source.column(table, table.require(key, name), name in data.categories)
        for key, names in {"data.targets": data.targets, "data.inputs": data.inputs}.items()
        for name in names
    }
