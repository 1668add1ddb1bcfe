"""What the commands that start from a checkpoint share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from hybridcast.core.settings import Names, Section

if TYPE_CHECKING:
    from hybridcast.api.forecaster import Forecaster, Predictor


class CheckpointSettings(Section):
    checkpoint: Annotated[Names, Field(min_length=1)]
    data: dict[str, Any] = Field(default_factory=dict)
    trust_checkpoint: bool = False

    @contextmanager
    def open(self) -> Iterator[tuple["Forecaster | Predictor", Any]]:
        """Load the model, and yield it with the inputs that the `data` keys name."""
        from hybridcast.api.forecaster import load, open_inputs

        options = dict(self.data)
        path = options.pop("path", None)
        paths = None if path is None else [str(each) for each in (path if isinstance(path, list) else [path])]
        model = load(self.checkpoint, trust_checkpoint=self.trust_checkpoint)
        with open_inputs(model, paths, options) as inputs:
            yield model, inputs
