"""Extra terms of the loss, on a process model's outputs, states and parameters in their own units."""

import inspect
from collections.abc import Callable, Collection

from torch import Tensor

from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.core.registry import resolve
from hybridcast.core.settings import PenaltySettings
from hybridcast.physics.process import Values, arguments

Penalty = Callable[[Values], Tensor]


def change(values: Tensor, settings: PenaltySettings) -> Tensor:
    """Favours values that vary slowly."""
    return values.diff(dim=1, prepend=values[:, :1]).square()


def outside(values: Tensor, settings: PenaltySettings) -> Tensor:
    """Favours values from `lower` to `upper`. With the two equal, it is a Gaussian prior."""
    return (values - values.clamp(settings.lower, settings.upper)).square()


def magnitude(values: Tensor, settings: PenaltySettings) -> Tensor:
    """Favours zero, and gets there where the data says nothing against it."""
    return values.abs()


PENALTIES = {name: f"{__name__}:{name}" for name in ("change", "magnitude", "outside")}


def build_penalty(label: str, settings: PenaltySettings, names: Collection[str]) -> Penalty:
    """A user's own function takes the quantities that it needs by name."""
    key = f"physics.penalties.{label}"
    function, built_in = resolve(f"{key}.kind", settings.kind, PENALTIES), settings.kind in PENALTIES
    if built_in and settings.of is None:
        raise UserError(f"{key}.of is needed: the output, state or parameter that the penalty acts on.")
    if settings.kind == "outside" and settings.lower is None and settings.upper is None:
        raise UserError(f"{key}.kind=outside needs {key}.lower, {key}.upper or both.")
    for name in [str(settings.of)] if built_in else inspect.signature(function).parameters:
        if name not in names:
            raise UserError(f"{key} acts on {name}, which the process model lacks. {did_you_mean(name, names)}")

    def penalty(values: Values) -> Tensor:
        terms = function(values[str(settings.of)], settings) if built_in else function(**arguments(function, values))
        return settings.weight * terms.mean()

    return penalty
