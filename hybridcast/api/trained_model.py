"""What every trained model has in common: its task, its trust, and the way that it opens new data."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import Any

from hybridcast.core.errors import UserError
from hybridcast.core.registry import Trust, present_trust
from hybridcast.data.sources import Data
from hybridcast.explain.explanation import Explanation
from hybridcast.explain.rows import explain_rows
from hybridcast.explain.samples import explain_sample
from hybridcast.explain.windows import explain_windows
from hybridcast.inference.inputs import Inputs
from hybridcast.inference.sample_inputs import SampleInputs
from hybridcast.inference.table_inputs import TableInputs
from hybridcast.inference.window_inputs import WindowInputs

Options = Mapping[str, Any] | None


class TrainedModel:
    """A trained task, with the trust under which it was opened."""

    _inputs: type[Inputs]

    def __init__(self, task: Any, data_fingerprint: str | None = None, folder: Path | None = None) -> None:
        #: The folder of the run that the model comes from.
        self.folder = folder
        self._task, self._data_fingerprint = task, data_fingerprint
        self._trust = present_trust()

    def export(self, path: str | os.PathLike[str]) -> dict[str, Any]:
        """Write the model to a file that runs without hybridcast.

        The file is written only if it gives the model's own values on an example.

        Args:
            path: The file, which ends in `.pt2` for a torch.export program, or in `.onnx`.

        Returns:
            The description of the file's inputs and outputs. It is also stored in the file, and beside it with `.json`
            added to the name.
        """
        from hybridcast.export.exporting import export

        return self._trust.call(export, self._task, Path(path).expanduser())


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


def explain_inputs(inputs: WindowInputs | SampleInputs | TableInputs, at: Any, windows: int | None) -> Explanation:
    """Explain the model on its inputs, with the `at` and `windows` of `Forecaster.explain` or `Predictor.explain`."""
    if windows is not None and not (isinstance(windows, Integral) and windows > 0):
        raise UserError(f"windows={windows} must be a whole number, 1 or more.")
    if isinstance(inputs, TableInputs):
        return explain_rows(inputs, at, windows)
    if isinstance(inputs, SampleInputs):
        return explain_sample(inputs, at, windows)
    return explain_windows(inputs, at, windows)
