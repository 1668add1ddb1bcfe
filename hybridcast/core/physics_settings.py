"""The `physics.*` settings of a hybrid model.

As in `settings`, a default is what a stored checkpoint means by a key that it lacks.
"""

# ruff: noqa: RUF012 (pydantic copies the default of a field)
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from hybridcast.core.sections import Names, Section

MAX_COMPONENTS = 256  # More is a mistake, which would otherwise fill the memory.


class ParameterSettings(Section):
    """A parameter of the process model, whose own declaration fills in a default or a bound that is None."""

    #: How the parameter is learned. A network gives a `neural` one a value at each time step. A `site` parameter has
    #: one value for each site, a `global` one has a single value, and a `fixed` one keeps its default.
    kind: Literal["neural", "site", "global", "fixed"] = "global"
    #: The value at which learning starts. `null` is the process model's own.
    default: float | None = None
    #: The lower bound. `null` is the process model's own.
    lower: float | None = None
    #: The upper bound. `null` is the process model's own.
    upper: float | None = None
    #: What the parameter is predicted from: variables, `NAME:N` for a mean over the last N steps, `statics`, `site`,
    #: `time_of_year`, `time_of_day` or `date`. `null` takes `physics.predictors`.
    predictors: Names | None = None
    #: The learning rate. `null` is `optimizer.lr` for a network, and `physics.lr` for a global parameter.
    lr: PositiveFloat | None = None


class PenaltySettings(Section):
    #: What is penalised: the squared `change` from step to step, the absolute `magnitude`, or the squared distance
    #: `outside` a range. Your own penalty is written as `module.function`.
    kind: str
    #: The output, state or parameter that is penalised.
    of: str | None = None
    #: The factor by which the penalty is added to the loss.
    weight: NonNegativeFloat = 1.0
    #: The lower end of the range, for `kind=outside`.
    lower: float | None = None
    #: The upper end of the range, for `kind=outside`.
    upper: float | None = None


class PhysicsSettings(Section):
    #: The process model. Each `physics=` preset sets it. Your own is written as `module.name`.
    kind: str | None = None
    #: What the data calls a forcing, an output or a state of the process model, as in
    #: `physics.variables.temperature=T_soil`. Several variables are averaged.
    variables: dict[str, Names] = {}
    #: The unit in which the data gives a forcing or a target, if the files state none, as in
    #: `physics.units.temperature=K`.
    units: dict[str, str] = {}
    #: How each parameter of the process model is learned.
    parameters: dict[str, ParameterSettings] = {}
    #: What the networks predict parameters from. `null` is whatever the run reads and the process model doesn't use.
    predictors: Names | None = None
    #: The learning rate of the global parameters.
    lr: PositiveFloat = 0.05
    #: Further terms of the loss, each under a name that you choose.
    penalties: dict[str, PenaltySettings] = {}
    #: The number of copies of the process model that run side by side and are averaged. Each has its own `site` and
    #: `neural` parameters.
    components: Annotated[PositiveInt, Field(le=MAX_COMPONENTS)] = 1
    #: For a forcing that is given by several variables, how their weights are learned. Without an entry, the variables
    #: count alike.
    weights: dict[str, ParameterSettings] = {}
    #: Whether to estimate 90% intervals for the global parameters. `auto` does so unless that would take longer than
    #: training. See docs/parameter-intervals.md.
    intervals: bool | Literal["auto"] = False
