"""What the user has chosen to see."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, NonNegativeInt

from hybridcast.core.sections import Names, Section, as_list


class Choices(Section):
    """The keys that choose what is drawn."""

    #: The variables to draw. If you name none, it is the first.
    variables: Names = Field(default_factory=list)
    #: The forecasts to draw, by their start: a date, a month, a year, `[first,last]`, `last` or `all`.
    starts: str | list[str] | None = None
    #: The lead times to draw: lengths such as `[24h,3d]`, numbers of steps, or `all`.
    leads: Names = Field(default_factory=list)
    #: The ids of the sites to draw. If you name none, they are the first four.
    sites: Names = Field(default_factory=list)
    #: The label of one run of maps among several, such as `ssp126`. `null` is one that was tested, or else the first.
    trajectory: str | None = None
    #: A `[latitude,longitude]` on a map, to draw the time series of the nearest cell.
    at: Any = None
    #: The members of an ensemble of maps to draw below its mean. They are counted from 0.
    members: Annotated[list[NonNegativeInt], BeforeValidator(as_list)] = Field(default_factory=list)
    #: Whether to draw contour lines, or the name of another variable to draw as lines. `null` draws those of pressure
    #: and geopotential.
    contours: bool | str | None = None
    #: Whether to draw departures from the climatology.
    anomaly: bool = False
    #: The unit to draw a variable in, as in `units.t2m=degF`.
    units: dict[str, str] = Field(default_factory=dict)
