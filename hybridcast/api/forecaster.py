"""`load`, and the Forecaster that it returns for a trained model of maps or sites."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import xarray as xr

from hybridcast.api.predictor import Predictor, TablePredictor
from hybridcast.api.stations import Ground, Table, station_settings
from hybridcast.api.trained_model import Options, TrainedModel, explain_inputs, open_inputs
from hybridcast.core.cache import Cache
from hybridcast.core.errors import UserError, listing
from hybridcast.core.record import Record
from hybridcast.core.registry import Trust
from hybridcast.core.station_settings import ScoredStationSettings, StationSettings
from hybridcast.data.sources import Data, save_data
from hybridcast.evaluation.base import ScoringOptions
from hybridcast.evaluation.gaps import GapEvaluation
from hybridcast.evaluation.stations import evaluation_of
from hybridcast.evaluation.table import as_dataset
from hybridcast.evaluation.windows import WindowEvaluation
from hybridcast.inference.chances import Thresholds, parse_events, with_chances
from hybridcast.inference.continuation import File
from hybridcast.inference.gap_inputs import GapInputs
from hybridcast.inference.multi_model import MultiModelEnsemble
from hybridcast.inference.starts import Starts
from hybridcast.inference.stations import go_to_stations
from hybridcast.inference.table_rows import TableEnsemble
from hybridcast.inference.window_inputs import WindowInputs
from hybridcast.io.paths import Paths, as_paths
from hybridcast.tasks import checkpoint
from hybridcast.tasks.base import Task
from hybridcast.tasks.hybrid.task import HybridTask
from hybridcast.tasks.samples import SampleTask
from hybridcast.tasks.tables.task import TableTask
from hybridcast.tasks.window import WindowTask

log = logging.getLogger(__name__)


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


class Forecaster(TrainedModel):
    """A trained model of maps or of series at sites. `train` and `load` return one.

    Each method takes `data` as a Dataset, a DataFrame, a path or a list of paths. Each also takes `options`, a dict of
    the `data.*` keys that say how to read it, without their prefix, such as `{"step": "6h"}`.
    """

    _inputs: type[WindowInputs] = WindowInputs
    _evaluation: type[WindowEvaluation] = WindowEvaluation

    @property
    def parameters(self) -> pd.DataFrame:
        """The global parameters of a hybrid model, as a DataFrame with the columns of `parameters.csv`.

        The parameters that vary by site or in time depend on the data, so `explain` gives those.
        """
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
        """Forecast or simulate from the data. A model that was trained with `data.gaps` fills the record's gaps.

        Args:
            data: The variables that the model needs. To forecast beyond the last observation, add rows that hold the
                forcings and leave the targets empty.
            starts: The times from which forecasts start: `"last"`, `"all"`, one date, or `(first, last)`. A date is a
                string, a year, or a NumPy, pandas or cftime value.
            horizon: The number of steps to forecast, by default as in training. Only a rollout of maps can go further.
            features: The encoder blocks, counted from 0, whose outputs are returned too.
            states: A file from `save_states`. A hybrid model goes on from it, and then needs only the new steps.
            save_states: The NetCDF file in which a hybrid model leaves its states.
            options: The keys for reading `data`.
            forecasts: The newest outside forecasts, for a model that was trained with `data.forecasts`.
            thresholds: Levels whose chance of being passed is returned too, as a list or as a dict by target.
            points: A table of stations with latitudes and longitudes, to which maps are interpolated.
            correct_height: Whether to correct temperature and surface pressure to the stations' elevations.
            lapse_rate: The fall of temperature with height for that correction, by default 6.5 K per km.
            orography: The height of the model's ground for that correction, by default a map of `data`.

        Returns:
            What `hybridcast predict` would write, in memory and in the data's units. A forecast lies on `init_time`,
            `lead_time`, and the sites or the grid.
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
        """Score the model beside its baselines.

        Args:
            data: The data to score, all of which is used. By default it is the test split of the files of training.
            climatology: A file with a climatology, which replaces that of the training period.
            baselines: Files of other forecasts to score on the same values, by the names that they should get.
            margin: The number of cells at the edge of a map that are not scored.
            horizon: The number of steps over which a rollout is scored. It may be more than in training.
            by: Break the scores down by `"start_month"`, `"season"` or `"region"`.
            options: The keys for reading `data`.
            points: A table of stations at which maps are scored.
            observations: The stations' own measurements, to score against.
            correct_height: As in `predict`.
            lapse_rate: As in `predict`.
            orography: As in `predict`.

        Returns:
            A variable for each metric, on `forecast`, `variable`, `lead` and, at sites, `site`. Lead 0 is the score
            over all leads, and the site `""` is the score over all sites.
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
        """Show which inputs the model relies on, what it attends to, and the parameters of a hybrid.

        Args:
            data: The data to explain the model on. By default it is the test split of the files of training.
            at: On maps, the latitude and longitude whose attention is shown. By default it is the middle.
            windows: The number of samples to use. By default it is as many as need a few seconds.
            options: The keys for reading `data`.

        Returns:
            A tree with the group `importance` and, if the model has them, `attention` and `parameters`.
        """
        with open_inputs(self, data, options) as inputs:
            return xr.DataTree.from_dict(explain_inputs(inputs, at, windows).datasets).load()


class GapFiller(Forecaster):
    """A trained model of `data.gaps`, whose `predict` returns the whole record with its gaps filled."""

    _inputs, _evaluation = GapInputs, GapEvaluation


def load(path: Paths, *, trust_checkpoint: bool = False) -> Forecaster | Predictor:
    """Open a trained model.

    Args:
        path: A checkpoint, or a run's folder, which stands for its best checkpoint. Several make one ensemble.
        trust_checkpoint: Whether the checkpoint may import the code of your own that it names.

    Returns:
        A `Forecaster` for a model of maps or sites, and a `Predictor` for one of a table, images or text.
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
