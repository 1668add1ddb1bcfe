"""The entries of `data.indices` and `data.regions`, each of which names a box."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, PositiveInt, model_validator

from hybridcast.core.boxes import BOXES, Box, known_box
from hybridcast.core.errors import did_you_mean
from hybridcast.core.sections import Section, as_list


class BoxSettings(Section):
    """A `box` that is known by name, or else bounds. Without one of the two bounds, it spans all of that axis."""

    #: The name of a known box, such as `nino34`, `tropics` or `europe`.
    box: str | None = None
    #: The box's `[south,north]` edges in degrees. `null` spans all latitudes.
    latitude: tuple[float, float] | None = None
    #: The box's `[west,east]` edges in degrees. `null` spans all longitudes.
    longitude: tuple[float, float] | None = None

    @model_validator(mode="after")
    def _check_box(self) -> Self:
        if bool(self.box) == bool(self.latitude or self.longitude):
            raise ValueError("give either a box by name, or its latitude=[south,north] and longitude=[west,east]")
        if self.box and not known_box(self.box):
            raise ValueError(
                f"no box is known as {self.box}, so give its latitude=[south,north] and longitude=[west,east]. "
                + did_you_mean(self.box, BOXES).removesuffix(".")
            )
        if self.latitude and max(map(abs, self.latitude)) > 90:
            raise ValueError(f"latitude={list(self.latitude)} must lie between -90 and 90")
        return self

    @property
    def extent(self) -> Box:
        if name := known_box(self.box or ""):
            return BOXES[name]
        south, north = sorted(self.latitude or (-90, 90))
        return Box(south, north, *self.longitude or (0, 360))


class IndexSettings(BoxSettings):
    """The mean of a `variable` over a box, which is smoothed over so many of the run's steps or over a time."""

    #: The map to average. `null` is the run's only map or, for a box of the ocean, its sea surface temperature.
    variable: str | None = None
    #: The length over which the index is smoothed, as a number of steps or a time such as `21years`.
    smooth: PositiveInt | str | None = None


def named_boxes(value: Any) -> Any:
    """Read a list of known boxes' names, or a mapping of entries. An entry without a box uses its name as the box."""
    entries = value if isinstance(value, dict) else {str(name): {} for name in as_list(value)}
    completed = {}
    for name, entry in entries.items():
        if isinstance(entry, str):  # If the entry's name is a box and its value is not, the value is a variable.
            entry = {"variable" if known_box(name) and not known_box(entry) else "box": entry}
        if isinstance(entry, dict) and not any(entry.get(key) for key in BoxSettings.model_fields):
            entry = entry | {"box": name}
        if entry is not None:
            completed[name] = entry
    return completed


Indices = Annotated[dict[str, IndexSettings], BeforeValidator(named_boxes)]
Regions = Annotated[dict[str, BoxSettings], BeforeValidator(named_boxes)]
