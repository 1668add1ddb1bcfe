"""What the commands that start from a checkpoint share."""

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from hybridcast.core.settings import DataSettings, Names, Section

if TYPE_CHECKING:
    from hybridcast.api.forecaster import Forecaster
    from hybridcast.api.predictor import Predictor


class CheckpointSettings(Section):
    checkpoint: Annotated[Names, Field(min_length=1)]
    data: dict[str, Any] = Field(default_factory=dict)
    trust_checkpoint: bool = False

    @property
    def paths(self) -> list[str] | None:
        path = self.data.get("path")
        return None if path is None else [str(each) for each in (path if isinstance(path, list) else [path])]

    def load(self) -> tuple["Forecaster | Predictor", DataSettings]:
        """The model, and how it is to read the data."""
        from hybridcast.api.loading import load

        model = load(self.checkpoint, trust_checkpoint=self.trust_checkpoint)
        return model, model._settings(self.paths, {key: value for key, value in self.data.items() if key != "path"})
