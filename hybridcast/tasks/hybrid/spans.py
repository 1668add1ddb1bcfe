"""How far the parts of a hybrid model look back."""

from typing import NamedTuple, Self

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError
from hybridcast.data.windows import WindowSpec
from hybridcast.physics.process import Process

LONGEST_LOOKBACK = 128


class Spans(NamedTuple):
    """Numbers of steps. `memory` and `lookback` count the present step too."""

    warmup: int  # At the start of a window, over which the states settle.
    memory: int  # What the process model's `before` and `after` look back on, as routing does.
    lookback: int  # The observations that correct a forecast.

    @classmethod
    def of(cls, window: WindowSpec, data: DataSettings, process: Process) -> Self:
        warmup = window.past
        if window.horizon:
            warmup = window.past // 2 if data.warmup is None else data.warmup
        memory = process.memory_steps
        if memory is None:
            memory = warmup if hasattr(process, "before") or hasattr(process, "after") else 0
        if not window.horizon:
            return cls(warmup, memory + 1, 0)
        if warmup >= window.past:
            raise UserError(
                f"data.warmup={warmup} leaves none of data.history={window.past} to start forecasts from. Lower it."
            )
        if warmup < memory:
            raise UserError(
                f"The process model looks back {memory} steps, so its forecasts need data.warmup={memory} or more, "
                "and a longer data.history."
            )
        return cls(warmup, memory + 1, min(LONGEST_LOOKBACK, warmup + 1))
