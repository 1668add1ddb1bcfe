"""Matching new rows or cells to the columns that a model of a table was trained on, and naming its outputs."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import xarray as xr
from pydantic import Field

from hybridcast.core.categories import CLASSES, code_of, decoded, label_of, with_classes, with_legend
from hybridcast.core.errors import UserError, counted, did_you_mean, listing
from hybridcast.core.sections import Section
from hybridcast.core.terminal import pasteable
from hybridcast.core.units import same_units, spell_units
from hybridcast.data.categories import in_trained_classes, note_unknown_classes
from hybridcast.data.cell_methods import unit_change
from hybridcast.data.tables.samples import TableInfo
from hybridcast.inference.assembly import run_attributes
from hybridcast.inference.output import HEADER, free_names, netcdf_name
from hybridcast.io.missing import key_for
from hybridcast.io.tables.samples import ROW, Column, SampleTable
from hybridcast.io.tables.table import bare
from hybridcast.tasks.tables.task import TableTask

log = logging.getLogger(__name__)
Variables = dict[str, tuple[np.ndarray, dict[str, Any]]]  # The values and attributes of each, by its name.
# A predictor's median is taken to be in another unit if it lies this many of training's ranges beyond that range.
FAR = 1.0


class TableEnsemble:
    """Several models of the same columns, whose outputs are averaged. The baselines are those of the first."""

    def __init__(self, tasks: Mapping[str, TableTask]) -> None:
        self.tasks = list(tasks.values())
        first = self.tasks[0]
        self.info, self.settings, self.baselines = first.info, first.settings, first.baselines
        for name, task in tasks.items():
            is_alike = task.info.roles == first.info.roles
            if not is_alike or not all(_is_read_alike(each, task.info, first.info) for each in first.info.roles.names):
                raise UserError(
                    f"{name} has other targets, predictors or units than the first checkpoint. Leave it out."
                )
        is_one_process = all(task.diagnostics == first.diagnostics for task in self.tasks)
        self.diagnostics = first.diagnostics if is_one_process else {}
        self.required = tuple(dict.fromkeys(name for task in self.tasks for name in task.required))

    def check_values(self, values: np.ndarray, training: bool) -> None:
        for task in self.tasks:
            task.check_values(values, training)

    def outputs(self, values: np.ndarray) -> np.ndarray:
        count = len(self.info.roles.targets) + len(self.diagnostics)
        return np.mean([task.outputs(values)[:, :count] for task in self.tasks], axis=0)


TableModel = TableTask | TableEnsemble


def _is_read_alike(name: str, one: TableInfo, other: TableInfo) -> bool:
    is_same_kind = bool(one.statistics[name].classes) == bool(other.statistics[name].classes)
    return is_same_kind and (one.units(name) == other.units(name) or same_units(one.units(name), other.units(name)))


class Stated(Section):
    """The keys that say what new files hold. Each maps the names of the model's variables to what it says of them."""

    #: The unit that a predictor has in the new files, as in `data.units.rain=mm`. It is converted to the unit of
    #: training.
    units: dict[str, str] = Field(default_factory=dict)
    # For a category, the class that each code stands for.
    #: The class that each code of a category stands for, as in `data.legends.land_use={1:cropland,2:forest}`.
    legends: dict[str, Literal["modis"] | dict[str, str]] = Field(default_factory=dict)
    # One value for every row or cell, such as the depth to map.
    #: One value of a predictor for every row or cell, such as the depth to map: `data.constants.depth=15`.
    constants: dict[str, float | str] = Field(default_factory=dict)

    def attributes(self, name: str) -> dict[str, str]:
        """Return the attributes that take the place of those which the files give a variable."""
        if name in self.legends:
            return with_legend(self.legends[name])
        return {"units": spell_units(self.units[name])} if name in self.units else {}

    def constant_column(self, name: str, size: int, info: TableInfo) -> Column:
        """Return a column of a predictor's constant. A class must be one that the model has learned."""
        value, classes = self.constants[name], info.statistics[name].classes
        key = f"data.constants.{key_for(name)}"
        if not classes:
            if isinstance(value, str):
                raise UserError(f"{key} must be a number, as {name} was in training. It is {value}.")
            return Column(np.full(size, value, np.float32), {})
        if (label := label_of(value)) not in classes:
            raise UserError(f"{key} is {label}, which is no class of training. {did_you_mean(label, classes)}")
        return Column(np.full(size, code_of(label), np.float32), with_classes([label]))


def as_trained(name: str, column: Column, info: TableInfo, stated: Stated) -> Column:
    """Return a column or a map of new data with the classes, or in the unit, that it had in training."""
    variable = xr.DataArray(column.values, dims=ROW, name=name, attrs=column.attributes | stated.attributes(name))
    matched = in_trained_classes(variable, info.attributes[name])
    values, given, trained = matched.to_numpy(), matched.attrs.get("units"), info.units(name)
    if CLASSES in matched.attrs or not given or not trained:
        return Column(values, dict(matched.attrs))
    if (change := unit_change(name, matched.attrs, info.attributes[name])) is None:
        raise UserError(
            f"{name} is in {given} here, and the model was trained on {trained}. Convert it or, if that is only "
            f"another spelling, say so with {pasteable(f'data.units.{key_for(name)}={trained}')}"
        )
    if change.changes_values:
        log.info(f"{name} is converted from {given} to {trained}.")
    return Column((values * change.scale + change.offset).astype(np.float32), matched.attrs | {"units": trained})


def note_unfamiliar(model: TableModel, columns: Mapping[str, Column], noun: str) -> None:
    """Warn of gaps and classes that training lacked, and of values far from its own. `noun` is `row` or `cell`."""
    info, filled, lacking = model.info, [], []
    for name, edges in zip(info.roles.statics, info.quantiles, strict=True):
        values, attributes = columns[name]
        known = values[~np.isnan(values)]
        gaps = f"{name} in {counted(values.size - known.size, noun)}"
        if known.size < values.size and name in model.required:
            lacking.append(gaps)
        elif known.size < values.size and not info.statistics[name].gappy:
            filled.append(gaps)
        if classes := info.statistics[name].classes:
            labels = decoded(values, attributes)
            note_unknown_classes(name, labels[None] if noun == "cell" else labels, classes)
        elif known.size and abs(np.median(known) - (edges[0] + edges[-1]) / 2) > (0.5 + FAR) * np.ptp(edges) > 0:
            log.warning(
                f"{name} has a median of {np.median(known):.4g} here, and went from {edges[0]:.4g} to {edges[-1]:.4g} "
                "in training. Check its unit and its scale."
            )
    if lacking:
        log.warning(f"The process model lacks {listing(lacking)}, where there is no prediction.")
    if filled:
        log.warning(f"Training had no gaps in these predictors, so they are predicted less surely: {listing(filled)}.")


def output_variables(model: TableModel, outputs: np.ndarray) -> Variables:
    """Name the columns of a model's (row, output) values."""
    info = model.info
    described = {name: info.attributes[name] | {"long_name": f"predicted {name}"} for name in info.roles.targets}
    described |= model.diagnostics
    return {name: (values, attributes) for (name, attributes), values in zip(described.items(), outputs.T, strict=True)}


def prediction_attributes(model: TableModel, kind: str = "Prediction") -> dict[str, str]:
    return run_attributes(model.settings, model.info.synthetic, kind)


def as_rows(model: TableModel, table: SampleTable, read: Mapping[str, Column], variables: Variables) -> xr.Dataset:
    """Return the `variables` of each row, with the table's own columns as coordinates, just as they are written.

    A target that has been `read` stands beside its prediction as NAME_observed.
    """
    observed = {table.find(name): name for name in model.info.roles.targets if name in read}
    wanted = {header: f"{observed[header]}_observed" if header in observed else header for header in table.headers}
    headers = dict(zip(wanted, _distinct(list(wanted.values()), list(variables)), strict=True))
    names, coords = free_names(headers.values(), [ROW, *variables], _coordinate_name), {}
    for header, written in headers.items():
        if header in observed:
            values = read[observed[header]].values
        else:
            is_text = table.cells(header).dtype.kind not in "biufM"
            values = table.text(header).to_numpy(object) if is_text else table.cells(header).to_numpy()
        coords[names.get(written, written)] = ROW, values, {HEADER: written}
    data = {name: (ROW, values, attributes) for name, (values, attributes) in variables.items()}
    return xr.Dataset(data, coords, prediction_attributes(model))


def _coordinate_name(header: str) -> str:
    """Return a header without its unit and its spaces, which the name of a coordinate in a file may not have."""
    return netcdf_name("_".join(bare(header).split()))


def _distinct(names: Sequence[str], taken: list[str]) -> list[str]:
    """Add underscores to each name until it is unlike the `taken` ones and those before it."""
    for name in names:
        taken = [*taken, free_names([name], taken).get(name, name)]
    return taken[-len(names) :]
