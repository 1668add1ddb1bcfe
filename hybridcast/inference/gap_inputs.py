"""Records for a trained gap-filler: filling them whole, and cutting gaps into them for scoring."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr

from hybridcast.core.errors import UserError, at_named_sites
from hybridcast.core.time_axis import TimeAxis, to_seconds
from hybridcast.data.gaps.artificial import artificial_gaps
from hybridcast.data.gaps.datamodule import gap_windows, held_out
from hybridcast.data.gaps.record import GappyRecord
from hybridcast.data.gaps.window import GapFilling
from hybridcast.data.splits import Segment, rows_of
from hybridcast.data.store import ArrayStore
from hybridcast.data.windows import Windows
from hybridcast.inference.assembly import file_attributes, inference_batches, site_coordinate, time_coordinate
from hybridcast.inference.output import free_names
from hybridcast.inference.starts import Starts, parse_starts, rows_within
from hybridcast.inference.window_inputs import WindowInputs
from hybridcast.inference.yearly import YEAR, YearlyTotals
from hybridcast.scores.distributions import QUANTILE
from hybridcast.tasks.gaps.task import FEWEST_VALUES, GapFillingTask
from hybridcast.tasks.model import Model

log = logging.getLogger(__name__)
FLAG = {"flag_values": np.array([0, 1], np.int8), "flag_meanings": "measured filled"}
FLAG_ENCODING = {"dtype": "int8", "_FillValue": -1}


class GapInputs(WindowInputs):
    """The inputs of a model that fills gaps."""

    def settings_for(self, data: Any, options: dict[str, Any]) -> Any:
        if "gaps" in options and not options["gaps"]:
            raise UserError("This model fills gaps, so data.gaps can't be switched off. It may list other lengths.")
        return super().settings_for(data, options)

    def _open_store(self, folder: Path) -> GappyRecord:
        return GappyRecord.of(ArrayStore(folder))

    @contextmanager
    def prediction_and_store(
        self, starts: Starts, horizon: int | None, features: Sequence[int] | None = None
    ) -> Iterator[tuple[xr.Dataset, ArrayStore | None]]:
        if horizon is not None or features is not None:
            raise UserError("This model fills gaps, and takes neither a horizon nor features. Leave them out.")
        if self.gives_maps:
            raise UserError("These are maps, and this model fills the gaps in the series of sites.")
        dataset, native = self._read(needs_targets=True)
        with self._store(_with_empty_ends(dataset, native), native, needs_targets=True) as record:
            assert isinstance(record, GappyRecord)
            chosen = rows_within(record.index, parse_starts(starts))
            yield filled_record(self.task, record, chosen), record

    @contextmanager
    def scored_windows(self) -> Iterator[tuple[ArrayStore, Windows, str]]:
        with self._with_gaps() as (_, record, segments):
            window = self.task.info.window
            assert isinstance(window, GapFilling)
            yield record, gap_windows(record, window, segments, "test"), "test" if self.data is None else "all"

    @contextmanager
    def explained_rows(self) -> Iterator[tuple[ArrayStore, xr.Dataset, np.ndarray, str]]:
        with self._with_gaps() as (dataset, record, segments):
            yield record, dataset, rows_of(record.index, segments, "test"), "data.gaps"

    @contextmanager
    def _with_gaps(self) -> Iterator[tuple[xr.Dataset, GappyRecord, tuple[Segment, ...]]]:
        """Yield the Dataset, its record and the gaps. They are training's gaps unless the data or lengths differ."""
        info = self.task.info
        opened = self._training_files() if self.data is None else self._given_files()
        with opened as (dataset, record):
            assert isinstance(record, GappyRecord)
            index, segments = record.index, info.segments
            if self.data is not None or self.settings.gaps != self.task.settings.data.gaps:
                segments = artificial_gaps(index, record.measured, self.settings)
            trained = rows_of(replace(index, sites=index.known_as), info.segments, "train")
            if (trained & rows_of(index, segments, "test")).any():
                log.warning("The model was trained on values within these gaps, so these scores will flatter it.")
            yield dataset, held_out(record, segments, "test"), segments

    @contextmanager
    def _given_files(self) -> Iterator[tuple[xr.Dataset, ArrayStore]]:
        dataset, native = self._read(needs_targets=True)
        with self._store(dataset, native, needs_targets=True) as record:
            yield dataset, record


def _with_empty_ends(tidy: xr.Dataset, native: TimeAxis) -> xr.Dataset:
    """Mark the empty steps at a record's ends as recorded. With several sites, extend each only to whole years."""
    recorded = tidy["recorded"].transpose("site", "time").to_numpy().copy()
    years = TimeAxis(native.calendar, months=12).ordinals(to_seconds(tidy["time"].to_numpy())[0]) // 12
    for row in (row for row in recorded if row.any()):
        first, last = np.flatnonzero(row)[[0, -1]]
        row[:first] = years[:first] == years[first] if len(recorded) > 1 else True
        row[last:] = years[last:] == years[last] if len(recorded) > 1 else True
    return tidy.assign_coords(recorded=(("site", "time"), recorded))


def filled_record(model: Model, record: GappyRecord, chosen: np.ndarray) -> xr.Dataset:
    """Return the `chosen` rows on (time, site) with their gaps filled, and the yearly values on (year, site)."""
    index, roles, task = record.index, model.info.roles, model.tasks[0]
    assert isinstance(task, GapFillingTask)
    missing = ~record.measured & _fillable(record)[index.site_of] & chosen[:, None]
    values, deviations, lower, upper = _fills(model, record, missing)
    times, positions = np.unique(index.times[chosen], return_inverse=True)

    def on_time_and_site(rows: np.ndarray, attributes: dict[str, Any]) -> xr.Variable:
        table = np.full((len(times), len(index.sites)), np.nan, np.float32)
        table[positions, index.site_of[chosen]] = rows[chosen]
        return xr.Variable(("time", "site"), table, attributes, FLAG_ENCODING if "flag_values" in attributes else {})

    variables, yearly = dict[str, xr.Variable](), YearlyTotals(index, chosen, model.info.statistics)
    names = free_names(roles.varying, ("time", "site", YEAR))
    for channel, name in enumerate(roles.varying):
        own, stem = {"long_name": name} | model.info.attributes[name], names.get(name, name)
        is_target = name in roles.targets
        series = values[:, channel] if is_target else record.visible[:, channel]
        flags = np.where(np.isnan(series), np.nan, np.isnan(record.values[:, channel]))
        made: dict[str, tuple[np.ndarray, Any]] = {
            "": (series, own),
            "_flag": (flags, {"long_name": f"whether {name} is filled"} | FLAG),
        }
        if is_target:
            units = {"units": own["units"]} if "units" in own else {}
            made |= {
                "_std": (deviations[:, channel], {"long_name": f"standard deviation of the fill of {name}"} | units),
                "_lower": (lower[:, channel], {"long_name": f"lower bound of the fill of {name}"} | units),
                "_upper": (upper[:, channel], {"long_name": f"upper bound of the fill of {name}"} | units),
            }
            yearly.add(name, series, deviations[:, channel], missing[:, channel], task.correlation(channel))
        taken = free_names([stem + suffix for suffix in made if suffix], roles.varying)
        variables |= {taken.get(stem + suffix, stem + suffix): on_time_and_site(*each) for suffix, each in made.items()}
    coordinates = {
        "time": time_coordinate("time", times, index.time_axis, "time"),
        "site": site_coordinate(index.sites),
    }
    totals = yearly.dataset.rename_vars(free_names(map(str, yearly.dataset), variables))
    attributes = file_attributes(model, index.synthetic, "Gap-filling")
    dataset = xr.Dataset(variables | dict(totals), coordinates, attributes)
    dataset.encoding["unlimited_dims"] = {"time"}
    return dataset


def _fillable(record: GappyRecord) -> np.ndarray:
    """Mark each (site, target) that has a measured value, with a notice of those that have none or few."""
    index, measured = record.index, record.measured
    counts, sites = np.array([measured[rows].sum(axis=0) for rows in index.site_rows()]), np.array(index.sites)
    for name, count in zip(index.roles.targets, counts.T, strict=True):
        if empty := sites[count == 0].tolist():
            log.warning(f"{name} has no measured value{at_named_sites(empty)}, and is left empty.")
        if few := sites[(count > 0) & (count < FEWEST_VALUES)].tolist():
            log.warning(
                f"{name} has under {FEWEST_VALUES} measured values{at_named_sites(few)}, so its fills may be far less "
                "certain than their intervals say. Give a longer record."
            )
    return counts > 0


def fills_alone(filled: xr.Dataset, model: Model) -> xr.Dataset:
    """Return the targets' fills as three quantiles, without the measured values, to be drawn beside those."""
    assert model.distribution_axis is not None
    levels = torch.tensor(model.distribution_axis.labels, dtype=torch.float64)
    lower, upper = model.distribution_axis.distribution(levels).interval
    axis = xr.DataArray([float(lower), 0.5, float(upper)], dims=QUANTILE, name=QUANTILE)
    fills = {}
    for name in model.info.roles.targets:
        quantiles = xr.concat([filled[name + suffix] for suffix in ("_lower", "", "_upper")], axis)
        fills[name] = quantiles.where(filled[f"{name}_flag"] == 1).drop_attrs().assign_attrs(filled[name].attrs)
    return xr.Dataset(fills, attrs=filled.attrs).transpose("time", ...)


def _fills(model: Model, record: GappyRecord, missing: np.ndarray) -> np.ndarray:
    """Return the (4, row, target) values, deviations and bounds. Values that aren't `missing` stay as measured."""
    task, window = model.tasks[0], model.info.window
    assert isinstance(task, GapFillingTask)
    assert isinstance(window, GapFilling)
    measured = record.values[:, : missing.shape[1]]
    results = np.stack([measured, 0 * np.abs(measured), measured, measured])
    windows = window.filling_windows(record.index, np.asarray(missing.any(axis=1)))
    for batch in inference_batches(model, record, windows, "Filling"):
        prediction, tiles = model.predict(batch), batch.coordinates.windows
        assert prediction.distribution is not None
        fills = torch.stack([prediction.values, task.deviation(prediction), *prediction.distribution.interval]).numpy()
        inside = tiles.rows < tiles.end[:, None]
        rows = tiles.rows[inside]
        results[:, rows] = np.where(missing[rows], fills[:, inside], results[:, rows])
    return results
