"""What the commands that start from a checkpoint share."""

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from hybridcast.settings import Names, Section

if TYPE_CHECKING:
    from hybridcast.forecasting.forecaster import Forecaster
    from hybridcast.samples.predictor import Predictor


class CheckpointSettings(Section):
    checkpoint: Annotated[Names, Field(min_length=1)]
    data: dict[str, Any] = Field(default_factory=dict)
    trust_checkpoint: bool = False

    @property
    def paths(self) -> list[str] | None:
        path = self.data.get("path")
        return None if path is None else [str(each) for each in (path if isinstance(path, list) else [path])]

    @property
    def options(self) -> dict[str, Any]:
        return {key: value for key, value in self.data.items() if key != "path"}

    def load(self) -> "Forecaster | Predictor":
        from hybridcast.loading import load

        return load(self.checkpoint, trust_checkpoint=self.trust_checkpoint)
