"""Sharing the model's predictions in an evaluation among the ranks that trained it."""

from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from typing import Any, TypeVar

import torch.distributed as distributed

B = TypeVar("B")
P = TypeVar("P")
# The other ranks may wait a long time while the leader fits the baselines. A long timeout is safe, because they stop
# waiting at once if the leader's process ends.
PATIENCE = timedelta(days=1)


class Unshared:
    """One process that predicts every batch itself."""

    def offer(self, evaluation: Any) -> None:
        """Allow other ranks to help with this evaluation. It must be of a split of training, which they all have."""

    def predicted(self, evaluation: Any, predict: Callable[[B], P], batches: Iterable[B]) -> Iterator[tuple[B, P]]:
        for batch in batches:
            yield batch, predict(batch)

    def dismiss(self) -> None:
        """Tell any other ranks that no more help is needed."""


class LeaderGone(Exception):
    """The leading rank has ended, and has given the reason itself."""


class SharedAmongRanks(Unshared):
    """Ranks that take the batches in turn, and send their predictions to the leader, which alone adds up the scores.

    So each window is scored once, in the order of a single process. Every rank must make this at the same point.
    """

    def __init__(self) -> None:
        self.group = distributed.new_group(backend="gloo", timeout=PATIENCE)
        self.rank, self.count = distributed.get_rank(), distributed.get_world_size()
        self.offered: list[Any] = []

    def offer(self, evaluation: Any) -> None:
        evaluation.sharing = self
        self.offered.append(evaluation)

    def predicted(self, evaluation: Any, predict: Callable[[B], P], batches: Iterable[B]) -> Iterator[tuple[B, P]]:
        if not any(each is evaluation for each in self.offered):  # A copy may have other windows or weather.
            yield from super().predicted(evaluation, predict, batches)
            return
        self._announce(evaluation.split)
        for number, batch in enumerate(batches):
            rank = number % self.count
            yield batch, self._receive(rank) if rank else predict(batch)

    def dismiss(self) -> None:
        self._announce(None)

    def _announce(self, split: str | None) -> None:
        for rank in range(1, self.count):
            distributed.send_object_list([split], rank, self.group)

    def next_split(self) -> str | None:
        """Wait until the leader names the split that it begins to score, or dismisses this rank with None."""
        try:
            return self._receive(0)
        except RuntimeError as error:
            raise LeaderGone from error

    def contribute(self, predict: Callable[[B], Any], batches: Iterable[B]) -> None:
        """Predict this rank's share of the batches, for the leader."""
        for number, batch in enumerate(batches):
            if number % self.count == self.rank:
                prediction = predict(batch)
                try:
                    distributed.send_object_list([prediction], 0, self.group)
                except RuntimeError as error:
                    raise LeaderGone from error

    def _receive(self, rank: int) -> Any:
        received: list[Any] = [None]
        distributed.recv_object_list(received, rank, self.group)
        return received[0]
