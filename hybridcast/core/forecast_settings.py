"""The `data.forecasts.*` settings.

As in `settings`, a default is what a stored checkpoint means by a key that it lacks.
"""

# ruff: noqa: RUF012 (pydantic copies the default of a field)
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from hybridcast.core.durations import Duration, duration_seconds
from hybridcast.core.sections import Names, OpenSection


class ForecastSettings(OpenSection):
    """An archive of outside forecasts. Further keys say how to read the `path`."""

    # These keys decide what is read from the files.
    READING: ClassVar = {"names", "accumulation", "lead", "lead_unit", "dated_by", "lead_column", "member_column"}

    #: The files of the archive.
    path: Annotated[Names, Field(min_length=1)]
    #: The archive's variable that forecasts a variable of the run, as in `data.forecasts.names.precip=tp`. Several
    #: variables are taken as members of an ensemble. By default they are matched by name.
    names: dict[str, Names] = {}
    #: The time from a forecast's issue until you receive it, such as `6h`.
    delay: Duration = "0h"
    #: Forcings that are truly known ahead, such as a planned release from a dam. They come from `data.path`.
    known: Names = []
    #: The further variables of the archive that post-processing reads. `null` is all that are not observations.
    predictors: Names | None = None
    #: The share of training that uses observed weather, before it goes on with forecast weather.
    observed_share: Annotated[float, Field(ge=0, le=1)] = 0.7
    #: Whether a variable holds totals since the forecast's start (`running`) or for each `step`. By default the values
    #: tell.
    accumulation: dict[str, Literal["running", "step"]] = {}
    #: The lead time of a file that has only one and doesn't state it, such as `24h`.
    lead: Duration | None = None
    #: The unit of lead times that are written as bare numbers.
    lead_unit: Literal["min", "h", "d", "week", "month"] | None = None
    #: Whether a column with a plain name such as `date` holds the time of `issue` or the `valid` time.
    dated_by: Literal["issue", "valid"] | None = None
    #: The column or dimension of the lead times, if its name isn't recognised.
    lead_column: str | None = None
    #: The column or dimension of the ensemble members, if its name isn't recognised.
    member_column: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str | list) else value

    @property
    def delay_seconds(self) -> int:
        return duration_seconds(self.delay)
