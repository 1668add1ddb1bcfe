"""Process models that are written as one plain function."""

import inspect
from collections.abc import Callable

import torch

from hybridcast.physics.process import ANY_UNIT, CALENDAR, Forcing, Output, Parameter, Process, Values


def process_of(function: Callable[..., Values]) -> type[Process]:
    """Make a process model without states from a function that returns its outputs by name.

    An argument whose default is a `Parameter` is learned. Any other is a forcing, which is taken in the data's own
    unit unless its default is a `Forcing`. The outputs are in the units of the targets.
    """
    defaults = {name: each.default for name, each in inspect.signature(function).parameters.items()}
    parameters = {name: each for name, each in defaults.items() if isinstance(each, Parameter)}
    forcings = {
        name: each if isinstance(each, Forcing) else Forcing(ANY_UNIT)
        for name, each in defaults.items()
        if name not in (*parameters, *CALENDAR)
    }
    for name in forcings:
        if not isinstance(defaults[name], Forcing) and defaults[name] is not inspect.Parameter.empty:
            raise ValueError(f"write the default of {name} as Parameter(default, lower, upper), or leave it out")
    if not parameters:
        raise ValueError("it has nothing to learn. Give an argument a default such as Parameter(2.0, 1.0, 4.0)")
    trial = {name: torch.ones(2, 1) for name in defaults}
    trial |= {name: torch.full((2, 1), float(each.default), requires_grad=True) for name, each in parameters.items()}
    try:
        results = function(**trial)
    except (RuntimeError, TypeError, ValueError) as error:
        raise ValueError(
            f"it fails on tensors ({error}). Use torch's functions, such as torch.exp and torch.where, in place of "
            "those of NumPy or math, and of if"
        ) from error
    if not isinstance(results, dict):
        raise ValueError('it must return its outputs by name, as in return {"soc": ...}')
    outputs = {name: Output(ANY_UNIT) for name in results}
    declared = {"forcings": forcings, "parameters": parameters, "outputs": outputs, "step": staticmethod(function)}
    return type(function.__name__, (Process,), declared)
