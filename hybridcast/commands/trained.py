"""What the commands that start from a checkpoint share."""

import glob
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from hybridcast.data.paths import is_zarr
from hybridcast.errors import UserError
from hybridcast.settings import Section

if TYPE_CHECKING:
    from hybridcast.forecasting.forecaster import Forecaster


class CheckpointSettings(Section):
    checkpoint: str
    data: dict[str, Any] = Field(default_factory=dict)
    trust_checkpoint: bool = False

    @property
    def paths(self) -> list[str] | None:
        path = self.data.get("path")
        return None if path is None else [str(each) for each in (path if isinstance(path, list) else [path])]

    @property
    def options(self) -> dict[str, Any]:
        return {key: value for key, value in self.data.items() if key != "path"}

    def load(self) -> "Forecaster":
        from hybridcast.forecasting.forecaster import load

        return load(self.checkpoint, trust_checkpoint=self.trust_checkpoint)


def refuse_overwriting(output: Path, inputs: list[str]) -> None:
    """An output may not replace anything that the inputs name, nor be put inside one of their stores."""
    target = output.resolve()
    for entry in inputs:
        path = Path(entry).expanduser()
        matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207 (the pattern may be absolute)
        for source in (each.resolve() for each in (path, *matches) if each.exists()):
            replaced = source.is_relative_to(target) or (target.exists() and target.is_relative_to(source))
            if replaced or any(is_zarr(folder) and folder.is_relative_to(source) for folder in target.parents):
                raise UserError(f"Writing {output} would overwrite part of the input {entry}. Choose another output.")
