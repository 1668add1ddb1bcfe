"""What the commands that start from a checkpoint share."""

from contextlib import AbstractContextManager
from typing import Annotated, Any

from pydantic import Field

from hybridcast.core.settings import Names, Section


class CheckpointSettings(Section):
    checkpoint: Annotated[Names, Field(min_length=1)]
    data: dict[str, Any] = Field(default_factory=dict)
    trust_checkpoint: bool = False

    def inputs(self) -> AbstractContextManager[Any]:
        """Load the model, and open the `Inputs` that the `data` keys name."""
        from hybridcast.api.forecaster import load, open_inputs

        options = dict(self.data)
        path = options.pop("path", None)
        paths = None if path is None else [str(each) for each in (path if isinstance(path, list) else [path])]
        model = load(self.checkpoint, trust_checkpoint=self.trust_checkpoint)
        return open_inputs(model, paths, options)
