"""The members of an exported ensemble. Their noise is an input, and they run side by side as one larger batch."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hybridcast.export.graph import Port, Tensors
from hybridcast.layers.noise import SIZE, Draw, SeededFields
from hybridcast.tasks.ensemble import Ensemble
from hybridcast.tasks.window import WindowTask

NOISE, FIELDS = "noise", "noise_fields"
NOISE_OF_PREDICT = (
    "numpy.random.default_rng([{seed}, start % 2**62, zlib.crc32(site.encode())]).standard_normal((calls, {members}, "
    "{size}), numpy.float32)[call], where start is the time of the first step of history in seconds since 1970, site "
    "is the site's id or '' for maps, and call counts a rollout's calls from 0. In a rollout, start stays that of the "
    "first call."
)
FIELDS_OF_PREDICT = (
    "For each member, with generator = torch.Generator().manual_seed(abs(int(noise[sample, member, 0].view("
    "numpy.int32)))), torch.cat([torch.randn(size, generator=generator) for size in sizes])."
)


class Single:
    """A model without an ensemble, whose `task` runs on the batch as it is."""

    rows = 1  # The rows that each sample has in the task's batch.

    def __init__(self, task: WindowTask) -> None:
        self.task = task

    @property
    def inputs(self) -> list[Port]:
        return []

    def measure(self, run: Callable[[], object]) -> None:
        """Find out how much noise the task takes, given a function that runs the trained task on one sample."""

    def repeated(self, values: Tensor) -> Tensor:
        """Repeat each of the (batch, ...) samples for its rows."""
        return values

    @contextmanager
    def fed(self, given: Tensors) -> Iterator[None]:
        """Have the task take the given noise within the block."""
        yield

    def run(self, step: Callable[[], Tensor]) -> Tensor:
        """Return the (1, row, ...) results of a function that runs the task's network."""
        return step()[None]

    def realizations(self, values: Tensor, earlier: Tensor | int = 0) -> Tensor:
        """Turn the task's (realization, row, ...) results into (realization, batch, ...), after `earlier` steps."""
        return values

    def noise_of_predict(self, keys: np.ndarray, calls: int) -> list[Tensors]:
        """Return each call's noise, as `predict` draws it for samples with these keys."""
        return [{} for _ in range(calls)]


class FedEnsemble(Ensemble):
    """An ensemble that has one member, whose noise is given."""

    given: list[Tensor]

    def __init__(self, trained: Ensemble) -> None:
        torch.nn.Module.__init__(self)
        self.noise, self.given = trained.noise, []

    def seeded_noise(self, steps: int, keys: np.ndarray) -> Tensor:
        return self.given[0][None, None]

    def run_members(self, run: Callable[[], Any], noise: Tensor) -> list[Any]:
        with self.noise.playing(noise[0]):
            return [run()]


class Members(Single):
    """An ensemble. Its inflation is centred on the control forecast, which is a last row with zeros for noise."""

    def __init__(self, task: WindowTask) -> None:
        assert task.ensemble is not None
        self.ensemble, self.inflation = task.ensemble, getattr(task, "inflation", None)
        self.count = self.ensemble.members
        self.rows = self.count + bool(self.inflation)
        self.field_sizes: list[int] = []
        self.task = copy.copy(task)
        self.task._modules = dict(task._modules)
        self.task.ensemble = self.fed_ensemble = FedEnsemble(self.ensemble)
        if self.inflation:
            self.task.inflation = None  # type: ignore[assignment]

    @property
    def inputs(self) -> list[Port]:
        recipe = NOISE_OF_PREDICT.format(seed=self.ensemble.seed, members=self.count, size=SIZE)
        meaning = "Independent standard normal numbers, new for each call. Any give an equally good ensemble."
        details = {"seed": self.ensemble.seed, "as_in_predict": recipe}
        ports = [Port(NOISE, {"member": self.count, "number": SIZE}, meaning, details)]
        if self.field_sizes:
            details = {"sizes": self.field_sizes, "as_in_predict": FIELDS_OF_PREDICT}
            ports.append(Port(FIELDS, {"member": self.count, "number": sum(self.field_sizes)}, meaning, details))
        return ports

    @contextmanager
    def _drawing(self, fields_of: Callable[[Tensor], Draw]) -> Iterator[None]:
        self.ensemble.noise.fields_of = fields_of
        try:
            yield
        finally:
            self.ensemble.noise.fields_of = SeededFields

    def measure(self, run: Callable[[], object]) -> None:
        def draw(shape: tuple[int, ...]) -> Tensor:
            self.field_sizes.append(math.prod(shape))
            return torch.zeros(shape)

        self.fed_ensemble.given = [torch.zeros(1, SIZE)]
        with self._drawing(lambda _: draw):
            run()

    def repeated(self, values: Tensor) -> Tensor:
        return values[:, None].expand(-1, self.rows, *values.shape[1:]).flatten(0, 1)

    def _by_row(self, noise: Tensor) -> Tensor:
        return torch.nn.functional.pad(noise, (0, 0, 0, self.rows - self.count)).flatten(0, 1)

    @contextmanager
    def fed(self, given: Tensors) -> Iterator[None]:
        fields = iter(self._by_row(given[FIELDS]).split(self.field_sizes, dim=1) if self.field_sizes else ())
        self.fed_ensemble.given = [self._by_row(given[NOISE])]
        try:
            with self._drawing(lambda _: lambda shape: next(fields).reshape(shape)):
                yield
        finally:
            self.fed_ensemble.given = []

    def run(self, step: Callable[[], Tensor]) -> Tensor:
        return torch.stack(self.fed_ensemble.run_members(step, self.fed_ensemble.given[0][None, None]))

    def realizations(self, values: Tensor, earlier: Tensor | int = 0) -> Tensor:
        rows = values[0].unflatten(0, (-1, self.rows)).movedim(1, 0)
        return self.inflation(rows[:-1], rows[-1], self.task.targets.bounds, earlier) if self.inflation else rows

    def noise_of_predict(self, keys: np.ndarray, calls: int) -> list[Tensors]:
        drawn = []
        for noise in self.ensemble.seeded_noise(calls, keys).permute(1, 2, 0, 3):
            drawn.append({NOISE: noise})
            if self.field_sizes:
                vectors = noise.flatten(0, 1)
                draw = SeededFields(vectors)
                fields = torch.cat([draw((len(vectors), size)) for size in self.field_sizes], dim=1)
                drawn[-1][FIELDS] = fields.unflatten(0, noise.shape[:2])
        return drawn


def members_of(task: WindowTask) -> Single:
    return Members(task) if task.ensemble else Single(task)
