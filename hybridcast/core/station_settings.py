"""The keys of `predict` and `evaluate` that take a model of maps to some points."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from hybridcast.core.errors import UserError
from hybridcast.core.sections import Names, OpenSection, Section

# K per km, as in the standard atmosphere.
LAPSE_RATE = 6.5


class Files(OpenSection):
    """Some files. Further keys say how to read the `path`."""

    #: The file, or several.
    path: Names = Field(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        if isinstance(value, list) and any(isinstance(each, list) for each in value):
            raise ValueError("give a file, such as a CSV table with the columns station, lat and lon")
        return {"path": value} if value is None or isinstance(value, str | list) else value


class StationSettings(Section):
    """A table of `points`, and whether to correct for their heights. A `lapse_rate` or an `orography` asks for that."""

    #: A table of stations with latitudes and longitudes, to which a model of maps is interpolated. `points=FILE` is
    #: short for `points.path=FILE`. Further keys here say how to read the table. See docs/regridding.md.
    points: Files = Files()
    #: Whether to correct temperature and surface pressure from the model's ground to each station's elevation. `null`
    #: does so if you give `lapse_rate` or `orography`.
    correct_height: bool | None = None
    #: How fast temperature falls with height, in K per km. `null` is 6.5.
    lapse_rate: Annotated[float, Field(ge=-30, le=30)] | None = None
    #: The height of the model's ground, as a file or as the name of a map. `null` looks for it among the data's maps.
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

    #: The stations' own measurements, to score against. `observations=FILE` is short for `observations.path=FILE`.
    #: Further keys here say how to read the files, as in `observations.units.t2m=degC`.
    observations: Files = Files()

    @property
    def position_files(self) -> Files:
        return self.points if self.points.path else self.observations

    @property
    def station_paths(self) -> list[str]:
        return [*super().station_paths, *self.observations.path]
