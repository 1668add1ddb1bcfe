"""What a process model declares, how its equations get their arguments, and the forcings that built-in ones share."""

import inspect
import logging
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from hybridcast.physics.time_loop import integrate, integrate_plainly, suits_adjoint
from hybridcast.physics.traced_step import Step

log = logging.getLogger(__name__)
Values = dict[str, Tensor]
# Any equation may ask for these, which run from 0 to 1.
CALENDAR = ("time_of_day", "time_of_year")
ANY_UNIT = "any"  # A quantity of this unit is taken as the data gives it.


@dataclass(frozen=True)
class Quantity:
    """A quantity with a unit. Naming its `substance` lets masses convert to depths of water, or to moles of carbon."""

    unit: str
    _: KW_ONLY
    long_name: str = ""
    substance: Literal["water", "carbon"] | None = None


@dataclass(frozen=True)
class Forcing(Quantity):
    """An input of a process model, which comes from the data.

    Values beyond `lower` and `upper` are refused, and so is a training record that never gets to `reaches`.
    `aliases` are other names that files give it; a tuple stands for the mean of its variables. A gap is filled with
    `missing`, or else with the last value before it. A `static` forcing is constant at each site.
    """

    lower: float | None = None
    upper: float | None = None
    _: KW_ONLY
    reaches: float | None = None
    aliases: tuple[str | tuple[str, ...], ...] = ()
    missing: float | None = None
    static: bool = False


@dataclass(frozen=True)
class Parameter:
    default: float
    lower: float
    upper: float
    unit: str = "1"
    long_name: str = ""


@dataclass(frozen=True)
class State(Quantity):
    """A store that `step` carries on. One that is observed may be a target, under its name or one of its `aliases`."""

    initial: float = 0.0
    _: KW_ONLY
    aliases: tuple[str, ...] = ()


@dataclass(frozen=True)
class Output(Quantity):
    """A result of a process model.

    The equations give a `standardised` target as deviations from its mean, both of the site's own training record. That
    suits a quantity such as a head, whose datum has nothing to do with the process. An output that `is_store` belongs
    to the balance as the states do, so a forecast also reports its value at the start.
    """

    _: KW_ONLY
    aliases: tuple[str, ...] = ()
    standardised: bool = False
    is_store: bool = False


class Restart(NamedTuple):
    """The (batch,) `states` with which a run takes up its series at `step`.

    `earlier` holds (batch, step) results of the steps before, for `after` to look back on.
    """

    step: int
    states: Values
    earlier: Values


class Run(NamedTuple):
    """The (batch, time) outputs and states of a process model, and all that its `step` returned on the way."""

    results: Values
    stepped: Values


def arguments(function: Callable[..., Any], values: Mapping[str, Tensor]) -> Values:
    """Pick the values that a function's arguments name."""
    names = inspect.signature(function).parameters
    if unknown := names.keys() - values.keys():
        raise ValueError(f"{function.__name__}() takes {min(unknown)}, which is none of {', '.join(values)}")
    return {name: values[name] for name in names}


class Process:
    """The base class of process models.

    Each method takes any of the declared names, and any that an earlier method returned, and returns new ones.
    `step` takes the states at the start of a time step and returns them at its end; it is fastest if it works value by
    value. The optional `before` and `after` get whole (batch, time) series, for what needs no state and for routing.
    """

    forcings: Mapping[str, Forcing] = {}
    parameters: Mapping[str, Parameter] = {}
    states: Mapping[str, State] = {}
    outputs: Mapping[str, Output] = {}
    # The time step that the equations assume, if they do.
    step_seconds: int | None = None
    # What every run should tell its user of the results.
    caveat = ""
    # The longest step for which they hold, if they resolve something such as the course of a day.
    longest_step_seconds: int | None = None
    # How many steps `before` and `after` look back in all. None allows for a whole warm-up, which slows forecasts.
    memory_steps: int | None = None

    before: Callable[..., Values]
    step: Callable[..., Values]
    after: Callable[..., Values]
    # Whether `step` works value by value. The first batch of several samples tells.
    _elementwise: bool | None = None

    def __call__(self, given: Mapping[str, Tensor]) -> Values:
        """Simulate the states and outputs from the forcings and parameters. All are (batch, time)."""
        return self.run_from(None, given).results

    def run_from(self, restart: Restart | None, given: Mapping[str, Tensor]) -> Run:
        """Simulate from the restart, or else from the first step and the states' initial values."""
        values = dict(given)
        like = next(iter(values.values()))
        if hasattr(self, "before"):
            values |= self.before(**arguments(self.before, values))
        declared = {name: like.new_full((len(like),), state.initial) for name, state in self.states.items()}
        first, initial, earlier = restart or Restart(0, declared, {})
        inputs = arguments(self.step, values | initial)
        if unused := initial.keys() - inputs.keys():
            raise ValueError(f"step() must take the state {min(unused)}")
        series = {name: value.expand_as(like)[:, first:] for name, value in inputs.items() if name not in initial}
        step = self._checked_step
        stepped = self._integrate(step, series, initial) if initial else step(**series)
        for name, result in stepped.items() if first else ():
            result = result.expand_as(like[:, first:])
            stepped[name] = torch.cat([earlier.get(name, result[:, :1]).expand(-1, first), result], dim=1)
        values |= stepped
        if hasattr(self, "after"):
            values |= self.after(**arguments(self.after, values))
        if missing := self.outputs.keys() - values.keys():
            raise ValueError(f"no method returns the output {min(missing)}")
        results = {name: torch.broadcast_to(values[name], like.shape) for name in (*self.outputs, *self.states)}
        return Run(results, stepped)

    def _integrate(self, step: Step, series: Values, initial: Values) -> Values:
        """Step through time with the adjoint's gradient or, where that would be wrong, with autograd's."""
        if any(state.requires_grad for state in initial.values()):  # The adjoint stops short of the first states.
            return integrate_plainly(step, series, initial)
        if self._elementwise is None:
            if not suits_adjoint(step, series, initial):
                self._elementwise = False
                log.warning(
                    f"{type(self).__name__}.step() doesn't work value by value, so it runs in a slower loop. A sample "
                    "that it couples to others depends on which windows share its batch."
                )
            elif len(next(iter(initial.values()))) > 1:
                self._elementwise = True
        return (integrate_plainly if self._elementwise is False else integrate)(step, series, initial)

    def _checked_step(self, /, **values: Tensor) -> Values:
        results = self.step(**values)
        if not isinstance(results, dict) or not self.states.keys() <= results.keys():
            raise ValueError(f"step() must return a dict by name, with its outputs and the states {list(self.states)}")
        return results


TEMPERATURE = Forcing(
    "degC",
    -90,
    70,
    long_name="air temperature",
    aliases=("tmean", "tavg", "temp", "ta", "tair", "tas", "t2m", "TA_F", "temperature_2m_mean", ("tmax", "tmin")),
)
PRECIPITATION = Forcing(
    "mm day-1",
    -0.1,  # Packed reanalyses dip just below zero.
    2000,
    long_name="precipitation",
    substance="water",
    reaches=1.0,
    missing=0.0,
    aliases=("prcp", "precip", "rain", "rainfall", "p", "pr", "tp", "P_F", "total_precipitation_sum"),
)
RADIATION = Forcing(
    "W m-2",
    -50,  # Pyranometers read a little below zero at night.
    1600,
    long_name="incoming shortwave radiation",
    reaches=50.0,
    aliases=("SW_IN_F", "sw_in", "rg", "rsds", "ssrd"),
)
LATITUDE = Forcing("degree", -90, 90, long_name="latitude", static=True, aliases=("lat", "gauge_lat"))
