"""What the user has chosen to see."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, NonNegativeInt

from hybridcast.core.sections import Names, Section, as_list


class Choices(Section):
    """The keys that choose what is drawn. docs/plot.md describes them."""

    variables: Names = Field(default_factory=list)
    starts: str | list[str] | None = None
    leads: Names = Field(default_factory=list)
    sites: Names = Field(default_factory=list)
    trajectory: str | None = None
    at: Any = None
    members: Annotated[list[NonNegativeInt], BeforeValidator(as_list)] = Field(default_factory=list)
    contours: bool | str | None = None
    anomaly: bool = False
    units: dict[str, str] = Field(default_factory=dict)
