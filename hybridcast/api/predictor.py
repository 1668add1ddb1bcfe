"""A trained classifier or translator, ready for new files."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from torch import Tensor

from hybridcast.core.errors import UserError, listing
from hybridcast.core.settings import DataSettings, parse
from hybridcast.data.sample_sources import SampleSource
from hybridcast.evaluation.config import Outside
from hybridcast.evaluation.sample_metrics import SampleMetrics
from hybridcast.evaluation.table import as_dataset
from hybridcast.explain.samples import SampleExplanation, explain
from hybridcast.inference.features import FEATURES, Features
from hybridcast.inference.unfamiliar import CHANGED
from hybridcast.io.collection import Collection
from hybridcast.io.paths import Paths, as_paths
from hybridcast.io.texts import of_texts, tidied
from hybridcast.models.text import mean_of_real
from hybridcast.tasks.samples import Classification, SampleTask, Translation

log = logging.getLogger(__name__)
TRAINED = ("source", "size", "augment", "classes", "vocabulary", "max_tokens")


class Predictor:
    """Its methods take a path, and `options`: the `data.*` keys for reading it, without the prefix."""

    def __init__(self, task: SampleTask, data_fingerprint: str | None = None) -> None:
        self._task, self._info, self._data_fingerprint = task, task.info, data_fingerprint

    def predict(
        self, data: Paths, *, features: Sequence[int] | None = None, options: Mapping[str, Any] | None = None
    ) -> xr.Dataset:
        """Along `sample`, in the files' order: the `prediction` and, of classes, each one's `probability`."""
        with self._predicting(data, self._settings(data, options), "last", None, features) as prediction:
            return prediction

    def evaluate(self, data: Paths | None = None, *, options: Mapping[str, Any] | None = None) -> xr.Dataset:
        """The scores of all of the data or, with none given, of the test split of training's files."""
        settings = self._settings(data, options)
        return as_dataset(self._scores(data, settings, Outside(), lambda *arguments: SampleMetrics(*arguments).rows()))

    def explain(
        self,
        data: Paths | None = None,
        *,
        at: int | str | None = None,
        windows: int | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> xr.DataTree:
        """The groups `attention` and `importance`, for the sample or the text `at`. `windows` images are shuffled."""
        return xr.DataTree.from_dict(self._explanation(data, self._settings(data, options), at, windows).datasets())

    def _settings(self, data: Paths | None, options: Mapping[str, Any] | None) -> DataSettings:
        options = dict(options or {})
        if fixed := [f"data.{key}" for key in options if key in TRAINED]:
            raise UserError(f"{listing(fixed)} can't change after training.")
        stored = self._task.settings.data.model_dump(exclude={"cache", "keep_free_gb"})
        paths = {} if data is None else {"path": as_paths(data)}
        return parse(DataSettings, stored | paths | options, "data.")

    def _gives_maps(self, settings: DataSettings) -> bool:
        return False

    def _inputs(self, settings: DataSettings) -> list[str]:
        return settings.path

    def _read(self, source: SampleSource, labelled: bool) -> Collection:
        bands = self._info.bands
        samples = source.read(bands.shape if bands else None, labelled)
        if bands and samples.pixels is not None and samples.pixels.dtype.name != bands.dtype:
            depth = "8 bits" if bands.dtype == "uint8" else "more than 8 bits"
            raise UserError(f"The model was trained on images of {depth} a value, and these are on another scale.")
        return samples

    def _test_split(self, source: SampleSource) -> Collection:
        try:
            samples = source.usable(self._read(source, labelled=True))
        except UserError as error:
            raise UserError(f"{error}\nThese are the files of training. To use others, give data.path.") from error
        given = samples.table["split"]
        test = samples[samples.table["key"].isin(self._info.held_out) & (given.eq("test") | given.ne("test").all())]
        if not np.isin(self._info.held_out, test.table["key"]).all():
            raise UserError("The files of training no longer hold all of the test split. Give data.path.")
        test = self._info.known(test)
        # A run's fingerprint has a part for each split.
        if self._data_fingerprint and test.fingerprint()[:10] not in self._data_fingerprint:
            log.warning(CHANGED)
        return test

    def _scores(
        self,
        data: Paths | None,
        settings: DataSettings,
        outside: Outside,
        scorer: Callable[[SampleTask, Collection, str], pd.DataFrame],
    ) -> pd.DataFrame:
        if outside != Outside():
            raise UserError("climatology, baselines and margin are for models of maps and sites. Leave them out.")
        source = SampleSource(settings)
        if data is None:
            return scorer(self._task, self._test_split(source), "test")
        samples = self._info.known(source.usable(self._read(source, labelled=True)))
        if seen := samples.table["key"].isin(self._info.trained).sum():
            log.warning(f"The model was trained on {seen:,} of these samples, so these scores will flatter it.")
        return scorer(self._task, samples, "all")

    @contextmanager
    def _predicting(
        self,
        data: Paths | None,
        settings: DataSettings,
        starts: Any,
        horizon: int | None,
        features: Sequence[int] | None,
    ) -> Iterator[xr.Dataset]:
        if starts != "last" or horizon is not None:
            raise UserError("This model's data has no time. Leave starts and horizon out.")
        task, samples = self._task, self._read(SampleSource(settings), labelled=False)
        if samples.pixels is None:
            task.tokenizer.warn_of_cuts(samples.names)
        made = xr.Dataset(coords={"input": ("sample", np.array(samples.names, dtype=object))})
        blank = np.array(samples.names) == ""  # Such a row keeps its place, so that the output lines up with the table.
        if isinstance(task, Classification):
            chances, classes = task.probabilities(samples), np.array(self._info.classes, dtype=object)
            answers, chances[blank] = classes[chances.argmax(axis=1)], np.nan
            made = made.assign(probability=(("sample", "class"), chances)).assign_coords({"class": classes})
        else:
            answers = np.array(task.answers(samples), dtype=object)
        made["prediction"] = "sample", np.where(blank, "", answers)
        yield made if features is None else made.merge(self._features(samples, features))

    def _features(self, samples: Collection, blocks: Sequence[int]) -> xr.Dataset:
        """An image has a token for each patch. Texts differ in length, so each has the mean of its tokens."""
        task = self._task
        with Features(task.network, blocks) as listener:

            def heard(inputs: Tensor) -> np.ndarray:
                (task.network.read if isinstance(task, Translation) else task)(inputs)
                outputs = listener.take(len(inputs))
                if samples.pixels is None:
                    outputs = mean_of_real(outputs.movedim(2, 1).flatten(2), inputs.cpu()).view_as(outputs[:, :, 0])
                return outputs.numpy()

            values = np.stack(task.each(heard, samples))
        dimensions = ("sample", "block", *["token"] * (values.ndim - 3), "channel")
        return xr.Dataset({FEATURES: (dimensions, values)}, {"block": listener.blocks})

    def _explanation(
        self, data: Paths | None, settings: DataSettings, at: Any, windows: int | None
    ) -> SampleExplanation:
        if isinstance(at, str) and at.strip() and self._info.bands is None:
            return explain(self._task, of_texts([tidied(at)]), 0, windows)
        source = SampleSource(settings)
        samples = self._test_split(source) if data is None else self._read(source, labelled=False)
        position = 0 if at is None else at
        if not isinstance(position, int) or not 0 <= position < len(samples) or not samples.names[position]:
            raise UserError(f"at={at}: give the position of a sample that isn't empty, from 0 to {len(samples) - 1}.")
        return explain(self._task, samples, position, windows)
