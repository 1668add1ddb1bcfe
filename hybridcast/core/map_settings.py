"""The `data.series` and `data.coarse` settings, which give a run on maps other targets or other inputs.

As in `settings`, a default is what a stored checkpoint means by a key that it lacks.
"""

# ruff: noqa: RUF012 (pydantic copies the default of a field)
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from hybridcast.core.sections import Names, OpenSection, Section


class SeriesSettings(OpenSection):
    """Where the targets of a run on maps come from, if they are series. Further keys say how to read the `path`."""

    #: The site files that hold the series.
    path: Names = []
    #: Places whose nearest cells give the series, as in `data.series.points.paris=[48.9,2.4]`. Give these or a `path`.
    points: dict[str, tuple[float, float]] = {}
    #: Whether a forecast also sees the past of the series. It is on by default when the targets are indices.
    own_past: bool = False
    #: hybridcast sets this itself when the targets are means over boxes. You never need to.
    of_indices: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str | list) else value

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if sum(map(bool, (self.path, self.points, self.of_indices))) != 1:
            raise ValueError("give either its path, or points such as data.series.points.paris=[48.9,2.4]")
        return self


class CoarseSettings(Section):
    """Where the inputs of downscaling come from: other files, or the run's own maps in blocks of `factor` cells."""

    #: The files of coarse maps.
    path: Names = []
    #: Make the coarse maps from the fine ones, by averaging blocks of this many cells a side.
    factor: Annotated[int, Field(ge=2)] | None = None

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if bool(self.path) == bool(self.factor):
            raise ValueError("give either data.coarse.path, of the coarse files, or data.coarse.factor")
        return self
