"""The graphs of models of maps and sites: one that predicts a whole window, and one that takes a step of a rollout."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from hybridcast.data.anomalies import as_anomalies, restored
from hybridcast.data.batches import Batch
from hybridcast.data.streams import BOUNDARY
from hybridcast.data.windows import WindowSpec
from hybridcast.export.graph import NEXT, Graph, Port, Tensors, Trial
from hybridcast.export.members import members_of
from hybridcast.export.places import Space
from hybridcast.export.variables import MISSING, describe_channels, describe_preparation
from hybridcast.export.window_inputs import FORCINGS, HISTORY, TIME, WindowInputs
from hybridcast.tasks.model import Prediction
from hybridcast.tasks.rollout import RolloutMemory, RolloutTask
from hybridcast.tasks.window import WindowTask

FORECAST, MEMORY = "forecast", "memory"
# A rollout is checked for so many steps beyond those of training, where other limits hold.
STEPS_BEYOND = 2
TILING = (
    "A value depends on where in its window it lies. To get the values of predict, take the windows whose first "
    "predicted step has (its time // {stride}) % {future} == 0. A window that would begin before the record, or before "
    "the end of a gap in it, begins there instead, and gives only the steps that no later window gives. Give NaN for "
    "steps beyond the record's end, since no value depends on a later step."
)
ROLLOUT = (
    "One call predicts one step. For the first, give zeros as memory. For each further step, give every output "
    "next_NAME as the input NAME, with any other inputs for that step. The memory holds the state in full precision, "
    "and is what later calls go on from. To start anew from a history that you have changed, give zeros again."
)


class WindowGraph(Graph):
    """A model that predicts all the future steps of its window in one call."""

    def __init__(self, task: WindowTask, window: WindowSpec | None = None) -> None:
        super().__init__()
        self.info, self.settings, self.members = task.info, task.settings, members_of(task)
        self.task, self.predict = self.members.task, task.predict
        self.source = WindowInputs(self.info, task.settings.data, window or self.info.window)
        self.space, self.window, self.axis = self.source.space, self.source.window, task.distribution_axis
        self.members.measure(lambda: self.task.predict(self.source.example(1)[1]))
        self.inputs = [*self.source.ports, *self.members.inputs]
        self.outputs = [self.forecast_port()]

    def forecast_port(self) -> Port:
        details = describe_channels(self.info.roles.targets, self.info)
        details["channels"] += [{"name": name, **each.attributes} for name, each in self.task.diagnostics.items()]
        sizes = {"step": self.window.future, "channel": len(details["channels"])} | self.space.sizes
        details["first_step"] = 1 + self.window.past - self.window.history
        if self.axis:
            sizes = {self.axis.dimension: len(self.axis.labels)} | sizes
            details[f"{self.axis.dimension}s"] = list(self.axis.labels)
        meaning = "The values of predict. The first lies first_step steps after time, and the others follow it."
        return Port(FORECAST, sizes, meaning, details)

    def describe(self) -> dict[str, Any]:
        window, axis = self.window, self.info.time_axis
        described: dict[str, Any] = {"time_step": axis.span(), "history": window.history, "horizon": window.horizon}
        if window.causal and window.future > 1:
            described["windows"] = TILING.format(stride=axis.stride, future=window.future)
        described |= {"missing_values": MISSING} | describe_preparation(self.info, self.settings.data)
        return described | self.space.describe() | Space.of(self.info.source).describe()

    def compute(self, given: Tensors) -> Tensors:
        batch, rows = self.batches(given)
        with self.members.fed(given):
            values = self.members.realizations(self.task.realizations(rows))
        return {FORECAST: self.as_output(self.in_files_units(values, batch))}

    def source_of(self, given: Tensors) -> WindowInputs:
        """Return what makes a batch of these inputs."""
        return self.source

    def batches(self, given: Tensors) -> tuple[Batch, Batch]:
        """Return the batch of the inputs, and that which the task takes: of anomalies, with a row for each member."""
        source = self.source_of(given)
        batch = rows = source.batch(given)
        if self.members.rows > 1:
            rows = source.batch({port.name: self.members.repeated(given[port.name]) for port in source.ports})
        return batch, as_anomalies(self.info, rows)

    def in_files_units(self, realizations: Tensor, batch: Batch) -> Tensor:
        """Give anomalies their normals back, and blank the steps that lack a forcing which the model needs."""
        values = restored(self.info, realizations, batch) if self.info.anomalies else realizations
        missing = self.task.missing_forcing(batch)
        return values.masked_fill(missing[..., None], torch.nan) if missing.ndim else values

    def as_output(self, realizations: Tensor) -> Tensor:
        return self.space.to_files(realizations.movedim(0, 1) if self.axis else realizations[0])

    def expected(self, source: WindowInputs, samples: int, calls: int) -> tuple[Tensors, list[Tensors], Tensor]:
        """Return made-up inputs, the noise of so many calls, and what the task's own `predict` makes of them."""
        given, batch = source.example(samples)
        values = _channels(self.predict(batch))
        values[:, self.task.missing_forcing(batch)] = torch.nan
        return given, self.members.noise_of_predict(batch.coordinates.noise_keys, calls), self.as_output(values)

    @property
    def deviations(self) -> Tensor:
        targets = [self.info.file_statistics[name].variance ** 0.5 for name in self.info.roles.targets]
        return torch.tensor(targets + [0.0] * len(self.task.diagnostics)).reshape(-1, *[1] * len(self.space.sizes))

    def trial(self, samples: int) -> Trial:
        given, (noise,), expected = self.expected(self.source, samples, 1)
        return Trial([given | noise], [expected], self.deviations)


class RolloutGraph(WindowGraph):
    """One step of a rollout, which also gives the inputs of the next."""

    task: RolloutTask

    def __init__(self, task: RolloutTask) -> None:
        super().__init__(task, task.window_for(1))
        _, memory = task.roll_out(as_anomalies(self.info, self.source.example(1)[1]), 1)
        self.shapes = [each.shape[1:] for each in memory]
        size = self.members.rows * sum(map(math.prod, self.shapes))
        self.inputs.append(Port(MEMORY, {"number": size}, "Zeros in the first call, and then the last next_memory."))
        self.fed_back = [port for port in self.inputs if port.name in (HISTORY, TIME, MEMORY)]
        for port in self.fed_back:
            self.outputs.append(
                replace(port, name=NEXT + port.name, meaning=f"The next call's {port.name}.", details={})
            )

    def describe(self) -> dict[str, Any]:
        feed_back = {NEXT + port.name: port.name for port in self.fed_back}
        rollout = {"how": ROLLOUT, "feed_back": feed_back, "trained_horizon": self.info.window.horizon}
        return {"rollout": rollout} | super().describe()

    def compute(self, given: Tensors) -> Tensors:
        task, members = self.task, self.members
        (batch, seen), earlier = self.batches(given), self.unpacked(given[MEMORY])
        later: list[Tensor] = []

        def step() -> Tensor:
            scaled, memory = task.roll_out(seen, 1, earlier)
            later.extend(memory)
            return task.unscaled(scaled, seen)

        with members.fed(given):
            values = members.run(step)
        steps = earlier.steps.reshape(-1, members.rows)[:, :1].long()
        values = self.in_files_units(members.realizations(values, steps), batch)
        memory = torch.cat([each.flatten(1).float() for each in later if math.prod(each.shape[1:])], dim=1)
        return {
            FORECAST: self.as_output(values),
            NEXT + HISTORY: self.next_history(given, values),
            NEXT + TIME: given[TIME] + self.info.time_axis.stride,
            NEXT + MEMORY: memory.reshape(-1, given[MEMORY].shape[1]),
        }

    def unpacked(self, memory: Tensor) -> RolloutMemory:
        sizes = [math.prod(shape) for shape in self.shapes]
        rows = memory.reshape(-1, sum(sizes))
        parts = (
            each.reshape(rows.shape[0], *shape) for each, shape in zip(rows.split(sizes, 1), self.shapes, strict=True)
        )
        unpacked = RolloutMemory(*parts)
        return unpacked._replace(missing=unpacked.missing > 0)

    def next_history(self, given: Tensors, realizations: Tensor) -> Tensor:
        """Move the history on by a step. An ensemble's has the members' mean, since the memory holds each member."""
        latest = self.space.to_files(realizations.mean(0)[:, :, : len(self.info.roles.state)])
        latest = torch.cat([latest, given[FORCINGS]], dim=2) if FORCINGS in given else latest
        return torch.cat([given[HISTORY], latest], dim=1)[:, 1:]

    def trial(self, samples: int) -> Trial:
        steps = self.task.training_horizon + STEPS_BEYOND
        whole = WindowInputs(self.info, self.settings.data, self.task.window_for(steps))
        given, calls, expected = self.expected(whole, samples, steps)
        given[MEMORY] = torch.zeros(samples, *self.fed_back[-1].sizes.values())
        for step, call in enumerate(calls):
            for name, values in given.items():
                if name in (FORCINGS, BOUNDARY):
                    call[name] = values[:, step : step + 1]
                elif not step or name not in (HISTORY, TIME, MEMORY):
                    call[name] = values
        return Trial(calls, list(expected.split(1, dim=2 if self.axis else 1)), self.deviations)


def _channels(prediction: Prediction) -> Tensor:
    """Return the (realization, batch, time, channel, *space) targets and diagnostics."""
    return torch.cat([prediction.realizations, *(each.unsqueeze(3) for each in prediction.diagnostics.values())], dim=3)
