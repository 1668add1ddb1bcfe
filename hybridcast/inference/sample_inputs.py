"""Images or texts, read for a trained classifier or translator."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import xarray as xr
from torch import Tensor

from hybridcast.core.cache import CACHE_KEYS
from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError, listing
from hybridcast.core.settings import parse
from hybridcast.data.sample_sources import sample_source
from hybridcast.inference.hooks import FEATURES, FeatureHooks
from hybridcast.inference.inputs import FILES_OF_TRAINING, Inputs
from hybridcast.inference.starts import Starts
from hybridcast.io.collection import Collection
from hybridcast.io.paths import as_paths
from hybridcast.io.texts import clean_text, text_collection
from hybridcast.tasks.samples import SampleTask

log = logging.getLogger(__name__)
TRAINED = ("source", "size", "augment", "classes", "vocabulary", "max_tokens")


class SampleInputs(Inputs):
    """The inputs of a task whose samples have no time."""

    task: SampleTask

    def settings_for(self, data: Any, options: dict[str, Any]) -> DataSettings:
        if fixed := [f"data.{key}" for key in options if key in TRAINED]:
            raise UserError(f"{listing(fixed)} can't change after training.")
        stored = self.task.settings.data.model_dump(exclude=set(CACHE_KEYS))
        paths = {} if data is None else {"path": as_paths(data)}
        return parse(DataSettings, stored | paths | options, "data.")

    @contextmanager
    def prediction(
        self, starts: Starts = "last", horizon: int | None = None, features: Sequence[int] | None = None
    ) -> Iterator[xr.Dataset]:
        if starts != "last" or horizon is not None:
            raise UserError("This model's data has no time. Leave starts and horizon out.")
        task, samples = self.task, self._read(labelled=False)
        task.warn_of_cuts(samples)
        dataset = task.predictions(samples).assign_coords(input=("sample", np.array(samples.names, object)))
        # A blank row keeps its place, so that the output lines up with the table.
        dataset = dataset.where(dataset["input"] != "").fillna({"prediction": ""})
        yield dataset if features is None else dataset.merge(self._features(samples, features))

    def scored_samples(self) -> tuple[Collection, str]:
        """Return the samples that have labels, and the name of the split that they make up."""
        if self.data is None:
            return self._test_split(), "test"
        samples = self.task.info.known(sample_source(self.settings).usable(self._read(labelled=True)))
        if seen := samples.table["key"].isin(self.task.info.trained).sum():
            log.warning(f"The model was trained on {seen:,} of these samples, so these scores will flatter it.")
        return samples, "all"

    def explained_samples(self, at: Any) -> tuple[Collection, int]:
        """Return the samples, and the position of the one to explain. `at` is that position, or a new text."""
        if isinstance(at, str) and at.strip() and self.task.info.bands is None:
            return text_collection([clean_text(at)]), 0
        samples = self._test_split() if self.data is None else self._read(labelled=False)
        position = 0 if at is None else at
        if not isinstance(position, int) or not 0 <= position < len(samples) or not samples.names[position]:
            raise UserError(f"at={at}: give the position of a sample that isn't empty, from 0 to {len(samples) - 1}.")
        return samples, position

    def _read(self, labelled: bool) -> Collection:
        bands = self.task.info.bands
        samples = sample_source(self.settings).read(bands.shape if bands else None, labelled)
        if bands and samples.pixels is not None and samples.pixels.dtype.name != bands.dtype:
            depth = "8 bits" if bands.dtype == "uint8" else "more than 8 bits"
            raise UserError(f"The model was trained on images of {depth} a value, and these are on another scale.")
        return samples

    def _test_split(self) -> Collection:
        """Return the samples of training's files that were held out for the test."""
        try:
            samples = sample_source(self.settings).usable(self._read(labelled=True))
        except UserError as error:
            raise UserError(f"{error}\n{FILES_OF_TRAINING}") from error
        given = samples.table["split"]
        test = samples[samples.table["key"].isin(self.task.info.held_out) & (given.eq("test") | given.ne("test").all())]
        if not np.isin(self.task.info.held_out, test.table["key"]).all():
            raise UserError("The files of training no longer hold all of the test split. Give data.path.")
        test = self.task.info.known(test)
        # A run's fingerprint has a part for each split.
        self.note_changes(lambda trained: test.fingerprint()[:10] in trained)
        return test

    def _features(self, samples: Collection, blocks: Sequence[int]) -> xr.Dataset:
        """Return the blocks' outputs for each patch of an image, or their mean over the tokens of a text."""
        task = self.task
        with FeatureHooks(task.network, blocks) as hooks:

            def block_outputs(inputs: Tensor) -> np.ndarray:
                task.encode(inputs)
                return task.pool_features(hooks.take(len(inputs)), inputs).numpy()

            values = np.stack(task.map_batches(block_outputs, samples))
        dims = ("sample", "block", "channel") if values.ndim == 3 else ("sample", "block", "token", "channel")
        return xr.Dataset({FEATURES: (dims, values)}, {"block": hooks.blocks})
