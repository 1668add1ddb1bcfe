"""A table or maps, read for a model that was trained on a table without time."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from hybridcast.core.cache import CACHE_KEYS, Cache
from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.core.settings import parse
from hybridcast.core.terminal import quietly
from hybridcast.data.folds import SPLITS
from hybridcast.data.sources import Source
from hybridcast.data.tables.datamodule import divided
from hybridcast.data.tables.samples import Samples
from hybridcast.data.tables.source import table_source
from hybridcast.data.tables.splits import named_groups
from hybridcast.inference.applicability import MASK, applicability_variables, note_outside_rows
from hybridcast.inference.inputs import FILES_OF_TRAINING, Inputs
from hybridcast.inference.starts import Starts
from hybridcast.inference.table_maps import predict_maps
from hybridcast.inference.table_rows import Stated, TableModel, as_rows, as_trained, note_unfamiliar, output_variables
from hybridcast.io.missing import key_for, plain_key
from hybridcast.io.paths import absolute, as_paths
from hybridcast.io.recognition import recognise
from hybridcast.io.tables.samples import Column, SampleTable

log = logging.getLogger(__name__)
TRAINED = ("targets", "inputs", "forcings", "statics", "categories", "transform", "bounds", "split", "exclude")
# These keys describe one particular file, so other files don't inherit them from training.
OF_ONE_FILE = ("sheet", "columns", "header_line", "delimiter", "decimal", "encoding", "units", "q10", "rows", "seed")
MAP_SOURCE = "grid"


class TableInputs(Inputs):
    """The inputs of a model of a table."""

    task: TableModel

    def settings_for(self, data: Any, options: dict[str, Any]) -> DataSettings:
        if fixed := [f"data.{key}" for key in options if key in TRAINED]:
            raise UserError(f"{listing(fixed)} can't change after training.")
        trained = self.task.settings.data
        stored = trained.model_dump(exclude={*CACHE_KEYS})
        options["names"] = self._by_own_names("names", options.get("names") or {}, self.task.info.roles.names)
        self.stated = self._stated(options)
        if data is None:
            return parse(DataSettings, stored | options, "data.")
        paths = absolute(as_paths(data))
        self.gives_maps = options.pop("source", None) == MAP_SOURCE or _holds_maps(paths, options)
        if self.gives_maps:
            options.pop("units", None)
            common: dict[str, Any] = {"source": MAP_SOURCE, "history": 1, "horizon": 0, "legacy_reading": False}
            common["categories"] = trained.categories  # Regridding must not average their codes.
            return parse(DataSettings, common | {"path": paths} | options, "data.")
        if paths != trained.path:
            stored = {key: value for key, value in stored.items() if key not in OF_ONE_FILE}
        return parse(DataSettings, stored | {"source": "table", "path": paths} | options, "data.")

    def _by_own_names(self, key: str, given: Any, known: Sequence[str]) -> Any:
        """Key the mapping `data.KEY` by the model's own names, whose spaces and brackets can't be typed in a key."""
        if not isinstance(given, dict):  # Parsing will refuse it.
            return given
        by_key = {plain_key(name): name for name in known} | {name: name for name in known}
        for name in given:
            if name not in by_key and plain_key(name) not in by_key:
                raise UserError(f"data.{key} names {name}, which the model doesn't use. {did_you_mean(name, known)}")
        return {by_key.get(name) or by_key[plain_key(name)]: value for name, value in given.items()}

    def _stated(self, options: dict[str, Any]) -> Stated:
        """Return what the options say of the model's variables, and take out the keys that no reader knows."""
        roles = self.task.info.roles
        given = {
            key: self._by_own_names(key, options.pop(key, None) or {}, roles.statics)
            for key in ("legends", "constants")
        }
        stated = parse(Stated, given | {"units": options.get("units") or {}}, "data.")
        # A unit may also be given by a column's name in the file, which the reader applies.
        by_key = {plain_key(name): unit for name, unit in stated.units.items()}
        units = {name: by_key[plain_key(name)] for name in roles.names if plain_key(name) in by_key}
        return stated.model_copy(update={"units": units})

    @cached_property
    def table(self) -> SampleTable:
        if self.gives_maps:
            raise UserError("Only predict takes maps. To score or explain this model, give a table.")
        try:
            return table_source(self.settings).read()
        except UserError as error:
            if self.data is None:
                raise UserError(f"{error}\n{FILES_OF_TRAINING}") from error
            raise

    def _column(self, name: str) -> Column:
        """Read one of the model's variables, as it was in training."""
        info, table, in_file = self.task.info, self.table, self.settings.names.get(name, name)
        if name in self.stated.constants:
            if table.find(in_file):
                log.warning(f"The column {in_file} is not used, since data.constants gives its value.")
            return as_trained(name, self.stated.constant_column(name, len(table), info), info, self.stated)
        if (header := table.find(in_file)) is None:
            raise UserError(
                f"The model needs {name}, and {table.origin} has no column {in_file}. Say which it is with "
                f"data.names.{key_for(name)}=COLUMN. {did_you_mean(in_file, table.headers)}"
            )
        is_category = bool(info.statistics[name].classes)
        return as_trained(name, table_source(self.settings).column(table, header, is_category), info, self.stated)

    def _columns(self, lenient: bool = False) -> dict[str, Column]:
        """Read the predictors, and those targets that the table has or, if `lenient`, that can be read."""
        roles = self.task.info.roles
        columns = {name: self._column(name) for name in roles.statics}
        for name in roles.targets:
            if self.table.find(self.settings.names.get(name, name)):
                with suppress(*[UserError] if lenient else []):
                    columns[name] = self._column(name)
        return columns

    def _checked(self, columns: dict[str, Column], rows: np.ndarray | slice = slice(None)) -> None:
        """Refuse values in these rows that can't be right, and warn of those that training lacked."""
        chosen = {name: column._replace(values=column.values[rows]) for name, column in columns.items()}
        self.task.check_values(Samples.of(chosen, self.task.info.roles).values, training=False)
        note_unfamiliar(self.task, chosen, "row")

    @contextmanager
    def prediction(
        self, starts: Starts = "last", horizon: int | None = None, features: Sequence[int] | None = None
    ) -> Iterator[xr.Dataset]:
        if starts not in ("last", "all") or horizon is not None or features is not None:
            raise UserError("This model's rows have no time. Leave starts, horizon and features out.")
        if self.gives_maps:
            yield predict_maps(self.task, Source(self.settings), self.stated)
            return
        columns = self._columns(lenient=True)
        self._checked(columns)
        samples = Samples.of(columns, self.task.info.roles)
        variables = output_variables(self.task, self.task.outputs(samples.values))
        if (splits := self._splits_of_training(samples)) is not None and "split" not in variables:
            variables["split"] = splits, {"long_name": "the split that the row was in"}
        if splits is None and (applicability := self.task.info.applicability):
            variables |= applicability_variables(applicability, applicability.dissimilarity(samples.values))
            note_outside_rows(variables[MASK][0])
        yield as_rows(self.task, self.table, columns, variables)

    def _splits_of_training(self, samples: Samples) -> np.ndarray | None:
        """Return the name of each row's split, if this is the very table that a single model was trained on."""
        trained = self.task.info.trained
        if len(self.task.tasks) > 1 or not np.isin(trained, samples.keys()).all():
            return None
        with suppress(UserError), quietly():
            _, division = divided(self.table, samples, self.settings.split)
            if np.array_equal(np.unique(samples.keys()[division.rows("train")]), trained):
                return np.array([*SPLITS, ""], object)[division.labels]
        return None

    def scored_samples(self, needs_targets: bool = True) -> tuple[Samples, str]:
        """Return the rows that have a target, and the name of the split that they make up.

        If `needs_targets` is false, a table without any target values gives all its rows.
        """
        columns, roles, split = self._columns(), self.task.info.roles, self.settings.split
        samples = Samples.of(columns, roles)
        if needs_targets and not samples.is_observed.any():
            raise UserError(f"{self.table.origin} has no value of {listing(roles.targets)}, so nothing can be scored.")
        if self.data is None:
            self.note_changes(samples.fingerprint().__eq__)
            samples, division = divided(self.table, samples, split)
            rows, name = division.rows("test"), "test"
        else:
            rows, name = np.flatnonzero(samples.is_observed | (not samples.is_observed.any())), "all"
            if split.group and self.table.find(split.group):
                samples = replace(samples, groups=named_groups(self.table, split.group, samples.rows))
        self._checked(columns, rows)
        samples = samples.only(rows)
        if seen := int(np.isin(samples.keys(), np.concatenate([each.info.trained for each in self.task.tasks])).sum()):
            log.warning(
                f"The model was trained on {seen:,} of these {len(samples):,} rows, so their scores flatter it."
            )
        return samples, name


def _holds_maps(paths: list[str], options: dict[str, Any]) -> bool:
    with Cache.at(options.get("cache")).in_use():
        return recognise(paths) == MAP_SOURCE
