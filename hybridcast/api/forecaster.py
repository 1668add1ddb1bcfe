"""A trained model, ready for new data: `load`, and the Forecaster or Predictor that it returns."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from numbers import Integral
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import xarray as xr

from hybridcast.api.stations import Ground, Table, station_settings
from hybridcast.core.cache import Cache
from hybridcast.core.errors import UserError, listing
from hybridcast.core.record import Record
from hybridcast.core.registry import Trust, present_trust
from hybridcast.core.station_settings import ScoredStationSettings, StationSettings
from hybridcast.data.sources import Data, save_data
from hybridcast.evaluation.base import ScoringOptions
from hybridcast.evaluation.gaps import GapEvaluation
from hybridcast.evaluation.samples import SampleEvaluation
from hybridcast.evaluation.stations import evaluation_of
from hybridcast.evaluation.table import as_dataset
from hybridcast.evaluation.tables import TableEvaluation
from hybridcast.evaluation.windows import WindowEvaluation
from hybridcast.explain.explanation import Explanation
from hybridcast.explain.rows import explain_rows
from hybridcast.explain.samples import explain_sample
from hybridcast.explain.windows import explain_windows
from hybridcast.inference.chances import Thresholds, parse_events, with_chances
from hybridcast.inference.continuation import File
from hybridcast.inference.gap_inputs import GapInputs
from hybridcast.inference.inputs import Inputs
from hybridcast.inference.multi_model import MultiModelEnsemble
from hybridcast.inference.sample_inputs import SampleInputs
from hybridcast.inference.starts import Starts
from hybridcast.inference.stations import go_to_stations
from hybridcast.inference.table_inputs import TableInputs
from hybridcast.inference.table_rows import TableEnsemble
from hybridcast.inference.window_inputs import WindowInputs
from hybridcast.io.paths import Paths, as_paths
from hybridcast.io.tables.samples import ROW
from hybridcast.tasks import checkpoint
from hybridcast.tasks.base import Task
from hybridcast.tasks.hybrid.task import HybridTask
from hybridcast.tasks.samples import SampleTask
from hybridcast.tasks.tables.hybrid import TableHybridTask
from hybridcast.tasks.tables.task import TableTask
from hybridcast.tasks.window import WindowTask

log = logging.getLogger(__name__)
Options = Mapping[str, Any] | None


class TrainedModel:
    """A trained task, with the trust under which it was opened. `folder` is that of its checkpoint."""

    _inputs: type[Inputs]

    def __init__(self, task: Any, data_fingerprint: str | None = None, folder: Path | None = None) -> None:
        self.folder = folder
        self._task, self._data_fingerprint = task, data_fingerprint
        self._trust = present_trust()


@contextmanager
def open_inputs(model: TrainedModel, data: Data | None, options: Options) -> Iterator[Any]:
    """Yield the model's `Inputs`, which may import the code that the model is trusted with or that `options` name."""
    given = {**model._trust.given.get("data", {}), **(options or {})}
    with (
        Trust({"data": given}, model._trust.stored).granted(),
        model._task.settings.data.reading_rules.in_use(),  # Files of other forecasts are read as training's were.
        model._inputs.open(model._task, data, options or {}, model._data_fingerprint) as inputs,
    ):
        yield inputs


@contextmanager
def _with_forecasts(options: Options, forecasts: Data | None) -> Iterator[Options]:
    """Yield the options with an archive's path. A Dataset or DataFrame is read as the file that it would make."""
    if forecasts is None:
        yield options
        return
    options = dict(options or {})
    with Cache.at(options.get("cache")).scratch() as folder:
        in_memory = isinstance(forecasts, xr.Dataset | pd.DataFrame)
        paths = as_paths(save_data(forecasts, folder) if in_memory else forecasts)
        yield options | {"forecasts": dict(options.get("forecasts") or {}) | {"path": paths}}


def explain_inputs(inputs: WindowInputs | SampleInputs | TableInputs, at: Any, windows: int | None) -> Explanation:
    """Explain the model on its inputs, with the `at` and `windows` of `Forecaster.explain` or `Predictor.explain`."""
    if windows is not None and not (isinstance(windows, Integral) and windows > 0):
        raise UserError(f"windows={windows} must be a whole number, 1 or more.")
    if isinstance(inputs, TableInputs):
        return explain_rows(inputs, at, windows)
    if isinstance(inputs, SampleInputs):
        return explain_sample(inputs, at, windows)
    return explain_windows(inputs, at, windows)


class Forecaster(TrainedModel):
    """A trained model of maps or sites.

    Its methods take a Dataset, a DataFrame or paths, and `options`: the `data.*` keys for reading, without the prefix.
    """

    _inputs: type[WindowInputs] = WindowInputs
    _evaluation: type[WindowEvaluation] = WindowEvaluation

    @property
    def parameters(self) -> pd.DataFrame:
        """A hybrid's global parameters by name, as in parameters.csv. `explain` gives the other kinds."""
        if not isinstance(self._task, HybridTask):
            raise AttributeError("Only a single hybrid model has physical parameters.")
        network = self._task.network
        if predicted := network.predicted_names:
            log.warning(f"These vary by site or in time, and are in explain()['parameters']: {listing(predicted)}.")
        return network.global_table().set_index("name")

    def predict(
        self,
        data: Data,
        *,
        starts: Starts = "last",
        horizon: int | None = None,
        features: Sequence[int] | None = None,
        states: File = None,
        save_states: File = None,
        options: Options = None,
        forecasts: Data | None = None,
        thresholds: Thresholds | None = None,
        points: Table | None = None,
        correct_height: bool | None = None,
        lapse_rate: float | None = None,
        orography: Ground | None = None,
    ) -> xr.Dataset:
        """Forecast from the data's `last` time, from `all` of them, or from those within `(first, last)`.

        `forecasts` are the newest outside ones. With `thresholds`, the result also has the chance of passing each.
        A hybrid model leaves its states in the file `save_states`. Given that as `states`, it needs only the new steps.
        Maps are interpolated to any table of `points` and, with `correct_height`, adjusted to their elevations.
        """
        events = parse_events(self._task, thresholds)
        heights = {"correct_height": correct_height, "lapse_rate": lapse_rate, "orography": orography}
        with (
            _with_forecasts(options, forecasts) as options,
            station_settings(StationSettings, {"points": points, **heights}, options) as stations,
            open_inputs(self, data, options) as inputs,
        ):
            go_to_stations(inputs, stations, features)
            inputs.carry_states(states, save_states)
            with inputs.prediction(starts, horizon, features) as forecast:
                return with_chances(forecast, self._task, events).compute()

    def evaluate(
        self,
        data: Data | None = None,
        *,
        climatology: str | os.PathLike[str] | None = None,
        baselines: Mapping[str, str | os.PathLike[str]] | None = None,
        margin: int = 0,
        horizon: int | None = None,
        by: str | None = None,
        options: Options = None,
        points: Table | None = None,
        observations: Table | None = None,
        correct_height: bool | None = None,
        lapse_rate: float | None = None,
        orography: Ground | None = None,
    ) -> xr.Dataset:
        """Score all of the data or, with none given, the test period of training's files.

        `climatology` and the `baselines` are files to compare the model with. A `margin` of cells is left out.
        With a `horizon`, a rollout is scored over so many steps, which may be more than in training.
        `by` breaks the scores down by `start_month`, `season` or `region`.
        Maps are scored at any `points`, as `predict` takes them, and against their `observations` if there are any.
        """
        files = {name: str(path) for name, path in (baselines or {}).items()}
        scoring = ScoringOptions(str(climatology) if climatology else None, files, margin, horizon)
        given: dict[str, Any] = {"points": points, "observations": observations}
        given |= {"correct_height": correct_height, "lapse_rate": lapse_rate, "orography": orography}
        with (
            station_settings(ScoredStationSettings, given, options) as stations,
            open_inputs(self, data, options) as inputs,
            evaluation_of(self._evaluation, inputs, scoring, stations) as evaluation,
        ):
            tables = evaluation.score_in_full()
            if by is None:
                return as_dataset(pd.concat([evaluation.scores, evaluation.index_scores]))
            if by not in tables:
                raise UserError(f"by={by}: these scores can be broken down by {listing(tables) or 'nothing'}.")
            return as_dataset(tables[by], by)

    def explain(
        self,
        data: Data | None = None,
        *,
        at: Sequence[float] | None = None,
        windows: int | None = None,
        options: Options = None,
    ) -> xr.DataTree:
        """Return the groups `importance` and, if there are any, `attention` and `parameters`.

        `data` is as in `evaluate`. `at` is the latitude and longitude whose attention is mapped, and `windows`
        the size of the sample.
        """
        with open_inputs(self, data, options) as inputs:
            return xr.DataTree.from_dict(explain_inputs(inputs, at, windows).datasets).load()


class GapFiller(Forecaster):
    """A trained model of `data.gaps`, whose `predict` returns the whole record with its gaps filled."""

    _inputs, _evaluation = GapInputs, GapEvaluation


class Predictor(TrainedModel):
    """A trained classifier or translator.

    Its methods take paths or a DataFrame, and `options`: the `data.*` keys for reading, without the prefix.
    """

    _inputs = SampleInputs

    def predict(self, data: Data, *, features: Sequence[int] | None = None, options: Options = None) -> xr.Dataset:
        """Return each sample's `prediction` and, from a classifier, each class's `probability`, in the files' order."""
        with open_inputs(self, data, options) as inputs, inputs.prediction(features=features) as prediction:
            return prediction

    def evaluate(self, data: Data | None = None, *, options: Options = None) -> xr.Dataset:
        """Score all of the data or, with none given, the test split of training's files."""
        with open_inputs(self, data, options) as inputs:
            return as_dataset(SampleEvaluation(inputs.task, *inputs.scored_samples()).score())

    def explain(
        self,
        data: Data | None = None,
        *,
        at: int | str | None = None,
        windows: int | None = None,
        options: Options = None,
    ) -> xr.DataTree:
        """Return `attention` and `importance` for the sample or the text `at`. `windows` images are shuffled."""
        with open_inputs(self, data, options) as inputs:
            return xr.DataTree.from_dict(explain_inputs(inputs, at, windows).datasets)


class TablePredictor(Predictor):
    """A trained model of a table without time. Its methods take a DataFrame or paths, and `predict` also maps."""

    _inputs: type[Inputs] = TableInputs  # type: ignore[assignment]

    @property
    def parameters(self) -> pd.DataFrame:
        """A hybrid's global parameters by name, as in parameters.csv. `predict` gives the others."""
        if not isinstance(self._task, TableHybridTask):
            raise AttributeError("Only a single hybrid model has physical parameters.")
        return self._task.network.global_table().set_index("name")

    def predict(self, data: Data, *, features: Sequence[int] | None = None, options: Options = None) -> xr.Dataset:
        """Return each target on the maps' grid, or along `row` with the table's columns and a DataFrame's index."""
        if isinstance(data, xr.Dataset) and len(data.dims) == 1:
            data = data.to_dataframe()
        if isinstance(data, xr.Dataset):
            with Cache.at((options or {}).get("cache")).scratch() as folder:
                return self.predict(save_data(data, folder), features=features, options=options)
        prediction = super().predict(data, features=features, options=options)
        if isinstance(data, pd.DataFrame) and data.index.nlevels == 1:
            return prediction.assign_coords({ROW: data.index.to_numpy()})
        return prediction

    def evaluate(self, data: Data | None = None, *, options: Options = None) -> xr.Dataset:
        """Score all of the data or, with none given, the test rows of training's table."""
        with open_inputs(self, data, options) as inputs:
            return as_dataset(TableEvaluation(inputs.task, *inputs.scored_samples()).score()).squeeze("lead", drop=True)


def load(path: Paths, *, trust_checkpoint: bool = False) -> Forecaster | Predictor:
    """Open a checkpoint, or the best one of a run's folder. Several forecast together, as one ensemble.

    A model of maps or sites gives a Forecaster, and one of a table, images or text a Predictor.
    """
    return Trust(stored=trust_checkpoint).call(open_model, path)


def open_model(path: Paths) -> Forecaster | Predictor:
    """Open the checkpoints as `load` does, under the present trust, which the model keeps."""
    files = [checkpoint.locate(Path(each)) for each in ([path] if isinstance(path, str | os.PathLike) else path)]
    if len({file.resolve() for file in files}) < max(1, len(files)):
        raise UserError(f"checkpoint=[{','.join(map(str, files))}] must name one or more checkpoints, each once.")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    loaded = {str(file): checkpoint.load(file, Task).to(device) for file in files}
    first, *others = loaded.values()
    folder = files[0].parent.absolute()
    fingerprint = None
    with suppress(UserError):  # A checkpoint needs no record beside it.
        fingerprint = Record.read(folder).data_fingerprint
    if isinstance(first, SampleTask) and not others:
        return Predictor(first, fingerprint, folder)
    if len(of_tables := {name: task for name, task in loaded.items() if isinstance(task, TableTask)}) == len(loaded):
        return TablePredictor(TableEnsemble(of_tables) if others else first, fingerprint, folder)
    tasks = {name: task for name, task in loaded.items() if isinstance(task, WindowTask)}
    if len(tasks) < len(loaded):
        raise UserError(
            "Several checkpoints make an ensemble, so give those of one kind of data. A model of images or text is "
            "used alone."
        )
    kind = GapFiller if first.settings.data.gaps else Forecaster
    return kind(MultiModelEnsemble(tasks) if others else first, fingerprint, folder)
