"""The base classes of the config's sections."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

TARGET = "_target_"


def as_list(value: Any) -> Any:
    if value is None:
        return []
    return value if isinstance(value, list | tuple) else [value]


Names = Annotated[list[str], BeforeValidator(as_list)]


def is_own_code(kind: str) -> bool:
    """Tell whether a kind is `module.name`, which is the user's own code. Built-in kinds are plain words."""
    return "." in kind or ":" in kind


class Section(BaseModel):
    """A section that takes only the keys that it declares."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class OpenSection(Section):
    """A section whose further keys are the `options` of the code that it names."""

    model_config = ConfigDict(extra="allow")

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class CodeSection(OpenSection):
    """A section whose `kind` may name the user's own code, which alone takes further keys.

    Hydra's `_target_` is another spelling of `kind`, and takes the place of a preset's.
    """

    kind: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_target(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        rest = {key: value for key, value in values.items() if key not in (TARGET, "_partial_")}
        return rest | {"kind": values[TARGET]} if values.get(TARGET) else rest

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        if self.options and not is_own_code(self.kind or ""):
            faults: Any = [{"type": "extra_forbidden", "loc": (key,), "input": None} for key in self.options]
            raise ValidationError.from_exception_data(type(self).__name__, faults)
        return self

    @property
    def call(self) -> dict[str, Any]:
        """Return the kind and its options, as `registry.instantiate` takes them."""
        return {"kind": self.kind} | self.options
