"""Trained models of data without time: tables, images and text."""

from collections.abc import Sequence

import pandas as pd
import xarray as xr

from hybridcast.api.trained_model import Options, TrainedModel, explain_inputs, open_inputs
from hybridcast.core.cache import Cache
from hybridcast.data.sources import Data, save_data
from hybridcast.evaluation.samples import SampleEvaluation
from hybridcast.evaluation.table import as_dataset
from hybridcast.evaluation.tables import TableEvaluation
from hybridcast.inference.inputs import Inputs
from hybridcast.inference.sample_inputs import SampleInputs
from hybridcast.inference.table_inputs import TableInputs
from hybridcast.io.tables.samples import ROW
from hybridcast.tasks.tables.hybrid import TableHybridTask


class Predictor(TrainedModel):
    """A trained model of data without time, such as a classifier of images or texts, or a translator.

    Each method takes `data` as a path, a list of paths or a DataFrame. Each also takes `options`, a dict of the
    `data.*` keys that say how to read it, without their prefix.
    """

    _inputs = SampleInputs

    def predict(self, data: Data, *, features: Sequence[int] | None = None, options: Options = None) -> xr.Dataset:
        """Predict each sample of the data.

        Args:
            data: The images or texts.
            features: The encoder blocks, counted from 0, whose outputs are returned too.
            options: The keys for reading `data`.

        Returns:
            Each sample's `prediction` and, from a classifier, each class's `probability`, in the order of the files.
        """
        with open_inputs(self, data, options) as inputs, inputs.prediction(features=features) as prediction:
            return prediction

    def evaluate(self, data: Data | None = None, *, options: Options = None) -> xr.Dataset:
        """Score the model beside its baselines.

        Args:
            data: The samples to score. By default they are the test split of the files of training.
            options: The keys for reading `data`.

        Returns:
            A variable for each metric, with the model and its baselines along `forecast`.
        """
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
        """Show what the model relies on.

        Args:
            data: The samples to explain the model on. By default they are the test split of the files of training.
            at: The position of the sample whose attention is shown, or a text of your own.
            windows: The number of images or rows from which the importance is estimated.
            options: The keys for reading `data`.

        Returns:
            A tree with the groups `attention` and `importance`, where the model has them.
        """
        with open_inputs(self, data, options) as inputs:
            return xr.DataTree.from_dict(explain_inputs(inputs, at, windows).datasets)


class TablePredictor(Predictor):
    """The kind of `Predictor` that `train` and `load` return for a table without time."""

    _inputs: type[Inputs] = TableInputs  # type: ignore[assignment]

    @property
    def parameters(self) -> pd.DataFrame:
        """The global parameters of a hybrid model, as a DataFrame with the columns of `parameters.csv`.

        The parameters that vary from row to row are in the result of `predict`.
        """
        if not isinstance(self._task, TableHybridTask):
            raise AttributeError("Only a single hybrid model has physical parameters.")
        return self._task.network.global_table().set_index("name")

    def predict(self, data: Data, *, features: Sequence[int] | None = None, options: Options = None) -> xr.Dataset:
        """Predict the targets for each row of a table, or for each cell of some maps.

        Args:
            data: A table or maps with the model's predictors, as a DataFrame, a Dataset or paths.
            features: A model of a table has no encoder blocks, so leave this out.
            options: The keys for reading `data`.

        Returns:
            Each target on the maps' grid, or along `row` with the table's columns and a DataFrame's index.
        """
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
        """Score the model beside its baselines.

        Args:
            data: The rows to score. By default they are the test rows of the table of training.
            options: The keys for reading `data`.

        Returns:
            A variable for each metric, on `forecast` and `variable`.
        """
        with open_inputs(self, data, options) as inputs:
            return as_dataset(TableEvaluation(inputs.task, *inputs.scored_samples()).score()).squeeze("lead", drop=True)
