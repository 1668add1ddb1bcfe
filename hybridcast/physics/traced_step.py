"""A process model's step, traced once and replayed as NumPy calls on arrays that are allocated in advance.

A step works on some tens of values, so nearly all its time goes on calling torch. NumPy's calls cost far less.

Shapes: s states, b batch, t time.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx

Step = Callable[..., dict[str, Tensor]]
# By the name of torch's operator, function or method.
UFUNCS: dict[str, np.ufunc] = {
    "abs": np.absolute,
    "add": np.add,
    "clamp_max": np.minimum,
    "clamp_min": np.maximum,
    "exp": np.exp,
    "log": np.log,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "mul": np.multiply,
    "neg": np.negative,
    "pow": np.power,
    "sqrt": np.sqrt,
    "sub": np.subtract,
    "tanh": np.tanh,
    "truediv": np.divide,
}


class TracedStep:
    """The NumPy `calls` that compute the states' `ends` from the present `values` of the series and the `states`."""

    def __init__(self, step: Step, series: Sequence[str], initial: dict[str, Tensor]) -> None:
        """Trace the step. That raises an exception if it branches on a value, or uses an operation that has no twin."""
        self.states = torch.stack(list(initial.values())).numpy(force=True)
        self.values = np.empty((len(series), self.states.shape[1]), self.states.dtype)
        self.calls: list[Callable[[], Any]] = []
        graph = fx.Graph()
        tracer = fx.proxy.GraphAppendingTracer(graph)
        inputs = {name: graph.placeholder(name) for name in (*series, *initial)}
        results: dict[str, Any] = step(**{name: fx.Proxy(node, tracer) for name, node in inputs.items()})
        arrays = dict(zip(inputs.values(), [*self.values, *self.states], strict=True))
        for node in list(graph.nodes)[len(inputs) :]:
            operands, keywords = fx.node.map_arg((node.args, node.kwargs), arrays.__getitem__)
            arrays[node] = self._translate(getattr(node.target, "__name__", node.target), *operands, **keywords)
        self.ends = np.empty_like(self.states)
        for end, name in zip(self.ends, initial, strict=True):
            self.calls.append(partial(np.copyto, end, arrays[results[name].node]))

    def _translate(self, name: str, *operands: Any, **keywords: Any) -> np.ndarray:
        """Add the calls of one of torch's operations, and return the array that will hold its result."""
        if name == "clamp":
            return self._clamp(*operands, **keywords)
        if name == "relu" and not any(keywords.values()):
            return self._translate("maximum", *operands, 0)
        if keywords or len(operands) != UFUNCS[name].nin:
            raise NotImplementedError(name)
        like = self.states[0]
        arrays = [each if isinstance(each, np.ndarray) else np.full_like(like, float(each)) for each in operands]
        result = np.empty_like(like)
        self.calls.append(partial(UFUNCS[name], *arrays, out=result))
        return result

    def _clamp(self, values: np.ndarray, min: Any = None, max: Any = None) -> np.ndarray:
        values = values if min is None else self._translate("maximum", values, min)
        return values if max is None else self._translate("minimum", values, max)

    def trajectory(self, series: dict[str, Tensor]) -> Tensor:
        """Return the (s, b, t) states at the start of each step of these (b, t) series."""
        by_time = torch.stack([each.detach().T for each in series.values()], dim=1).numpy()
        history = np.empty((len(by_time), *self.states.shape), self.states.dtype)
        with np.errstate(all="ignore"):  # As in torch, what is undefined becomes NaN without a warning.
            for values, starts in zip(by_time, history, strict=True):
                self.values[:], starts[:] = values, self.states
                for call in self.calls:
                    call()
                self.states[:] = self.ends
        return torch.from_numpy(history).permute(1, 2, 0).contiguous()


def traced(step: Step, series: dict[str, Tensor], initial: dict[str, Tensor]) -> TracedStep | None:
    """Return the traced step, or None if it must run in torch."""
    kinds = {(each.device.type, each.dtype) for each in (series | initial).values()}
    if kinds not in ({("cpu", torch.float32)}, {("cpu", torch.float64)}):
        return None
    try:
        return TracedStep(step, list(series), initial)
    except Exception:  # The step is the user's code, which may fail in any way on values that aren't tensors.
        return None
