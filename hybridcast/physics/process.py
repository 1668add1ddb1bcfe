"""What a process model declares, how its equations get their arguments, and the forcings that built-in ones share."""

import inspect
import logging
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from hybridcast.physics.time_loop import integrate, integrate_by_scan, integrate_plainly, suits_adjoint
from hybridcast.physics.traced_step import Step

log = logging.getLogger(__name__)
Values = dict[str, Tensor]
# Any equation may ask for these, which run from 0 to 1.
CALENDAR = ("time_of_day", "time_of_year")
ANY_UNIT = "any"  # A quantity of this unit is taken as the data gives it.


@dataclass(frozen=True)
class Quantity:
    """What a forcing, a state and an output have in common."""

    #: The unit in which the equations have it, such as `"mm day-1"`. The data is converted to this unit.
    unit: str
    _: KW_ONLY
    #: A few words that describe it in files and figures.
    long_name: str = ""
    #: `"water"` lets a mass convert to a depth, and `"carbon"` lets it convert to moles.
    substance: Literal["water", "carbon"] | None = None


@dataclass(frozen=True)
class Forcing(Quantity):
    """An input of a process model, which comes from the data."""

    #: Data with a value below this is refused.
    lower: float | None = None
    #: Data with a value above this is refused.
    upper: float | None = None
    _: KW_ONLY
    #: A training record that never gets as high as this is refused, since its unit is probably wrong.
    reaches: float | None = None
    #: Other names that files give it. A tuple of names stands for the mean of those variables.
    aliases: tuple[str | tuple[str, ...], ...] = ()
    #: The value that fills a gap. By default it is the last value before the gap.
    missing: float | None = None
    #: Whether it is constant at each site, as the latitude is.
    static: bool = False


@dataclass(frozen=True)
class Parameter:
    """A number in the equations that is learned, or held fixed. A learned value stays between its bounds."""

    #: The value at which learning starts.
    default: float
    #: The lower bound.
    lower: float
    #: The upper bound.
    upper: float
    #: The unit, for files and figures.
    unit: str = "1"
    #: A few words that describe it in files and figures.
    long_name: str = ""


@dataclass(frozen=True)
class State(Quantity):
    """A store that `step` carries from one time step to the next. If it is observed, it may be a target too."""

    #: Its value at the start of a run, before the warm-up.
    initial: float = 0.0
    _: KW_ONLY
    #: Other names that files give it.
    aliases: tuple[str, ...] = ()


@dataclass(frozen=True)
class Output(Quantity):
    """A result of a process model. It is scored if it is bound to a target, and is otherwise only written."""

    _: KW_ONLY
    #: Other names that files give it.
    aliases: tuple[str, ...] = ()
    #: Whether the equations give it in standard deviations about the mean of the site's training record. That suits a
    #: quantity such as a well's head, whose datum has nothing to do with the process.
    standardised: bool = False
    #: Whether it belongs to the balance as the states do. A forecast then also reports its value at the start.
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
    """The base class of process models. A subclass declares its quantities, and writes its equations in `step`.

    The arguments of `step` are named for the forcings, parameters and states that it needs, and may include
    `time_of_day` and `time_of_year`. It gets the states at the start of a time step. It returns a dict with the
    outputs, and the states at the end of the step. It is fastest if it treats each sample by itself.

    Two further methods are optional, and get whole `(batch, time)` series. `before` computes what needs no state, and
    `after` does such things as routing. Each method may also take whatever an earlier one has returned.
    """

    #: Each input from the data, as a `Forcing` by its name.
    forcings: Mapping[str, Forcing] = {}
    #: Each `Parameter` by its name.
    parameters: Mapping[str, Parameter] = {}
    #: Each `State` by its name.
    states: Mapping[str, State] = {}
    #: Each `Output` by its name.
    outputs: Mapping[str, Output] = {}
    #: The time step that the equations assume, if they assume one.
    step_seconds: int | None = None
    #: A remark on the results that every run shows to its user.
    caveat = ""
    #: The longest time step for which the equations hold, if they resolve something such as the course of a day.
    longest_step_seconds: int | None = None
    #: How many steps `before` and `after` look back in all. `None` allows for a whole warm-up, which slows forecasts.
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
        if torch.compiler.is_exporting():
            return integrate_by_scan(step, series, initial)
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


def methods_of(process: Process) -> list[Callable[..., Values]]:
    """Return those of `before`, `step` and `after` that a process model defines, in the order in which they run."""
    return [getattr(process, name) for name in ("before", "step", "after") if hasattr(process, name)]
