"""The keys of `predict` and `evaluate` that take a model of maps to some points."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from hybridcast.core.errors import UserError
from hybridcast.core.sections import Names, OpenSection, Section

# K per km, as in the standard atmosphere.
LAPSE_RATE = 6.5


class Files(OpenSection):
    """Some files. Further keys say how to read the `path`."""

    path: Names = Field(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        if isinstance(value, list) and any(isinstance(each, list) for each in value):
            raise ValueError("give a file, such as a CSV table with the columns station, lat and lon")
        return {"path": value} if value is None or isinstance(value, str | list) else value


class StationSettings(Section):
    """A table of `points`, and whether to correct for their heights. A `lapse_rate` or an `orography` asks for that."""

    points: Files = Files()
    correct_height: bool | None = None
    lapse_rate: Annotated[float, Field(ge=-30, le=30)] | None = None
    orography: str | None = None

    @property
    def position_files(self) -> Files:
        return self.points

    @property
    def corrects_height(self) -> bool:
        if self.correct_height is None:
            return self.lapse_rate is not None or self.orography is not None
        return self.correct_height

    @property
    def station_paths(self) -> list[str]:
        return [*self.points.path, *filter(None, [self.orography])]

    @model_validator(mode="after")
    def _check_points(self) -> Self:
        if not self.position_files.path and (self.corrects_height or self.points.options):
            raise UserError("The keys of points and of their heights need a table of stations. Give it as points=FILE.")
        if self.lapse_rate and abs(self.lapse_rate) < 0.05:
            raise UserError(
                f"lapse_rate={self.lapse_rate} seems to be per metre. Give it in K per km, as in {LAPSE_RATE}."
            )
        return self


class ScoredStationSettings(StationSettings):
    """The same, with the stations' own `observations`. Either of the two kinds of file may stand for both."""

    observations: Files = Files()

    @property
    def position_files(self) -> Files:
        return self.points if self.points.path else self.observations

    @property
    def station_paths(self) -> list[str]:
        return [*super().station_paths, *self.observations.path]
