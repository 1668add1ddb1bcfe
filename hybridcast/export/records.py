"""The graph of a simulation whose process model has stores, which run through a record of any length."""

from dataclasses import replace
from typing import Any

from hybridcast.export.graph import Tensors, Trial
from hybridcast.export.window_inputs import HISTORY, WindowInputs
from hybridcast.export.windows import WindowGraph
from hybridcast.tasks.hybrid.task import HybridTask

# A record has at least so many steps after its warm-up and its process model's memory.
LEAST_STEPS = 2
RECORD = (
    "Give a whole record without gaps in time as history, with {least} steps or more. The stores start from their "
    "initial values at its first step, as in predict. The first {warmup} steps warm them up, and are not returned."
)


class RecordGraph(WindowGraph):
    """A hybrid model that simulates a whole record in one call."""

    def __init__(self, task: HybridTask) -> None:
        super().__init__(task)
        self.least = max(self.window.past, task.spans.memory) + LEAST_STEPS
        history, forecast = self.inputs[0], self.outputs[0]
        self.inputs[0] = replace(history, free={"step": "steps"}, least=self.least)
        self.outputs[0] = replace(
            forecast,
            meaning="The values of predict, at the steps of history that follow the warm-up.",
            details={key: value for key, value in forecast.details.items() if key != "first_step"},
            free={"step": f"steps - {self.window.past}"},
        )

    def of_length(self, steps: int) -> WindowInputs:
        return WindowInputs(self.info, self.settings.data, replace(self.window, future=steps - self.window.past))

    def source_of(self, given: Tensors) -> WindowInputs:
        return self.of_length(given[HISTORY].shape[1])

    def describe(self) -> dict[str, Any]:
        record = RECORD.format(least=self.least, warmup=self.window.past)
        described = {key: value for key, value in super().describe().items() if key not in ("history", "windows")}
        return {"record": record, "warmup": self.window.past} | described

    def trial(self, samples: int) -> Trial:
        lengths = self.least + 2 * self.window.future + 3, self.least
        examples = [self.expected(self.of_length(steps), samples, 1) for steps in lengths]
        calls = [given | noise for given, (noise,), _ in examples]
        return Trial(calls, [expected for _, _, expected in examples], self.deviations)
