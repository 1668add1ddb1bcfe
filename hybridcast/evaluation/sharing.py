"""Sharing the model's predictions in an evaluation among the ranks that trained it."""

from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from typing import Any, TypeVar

import torch.distributed as distributed

B, P = TypeVar("B"), TypeVar("P")
# The other ranks wait while the leader fits the baselines. Its end, whatever the cause, ends their wait at once.
PATIENCE = timedelta(days=1)


class Unshared:
    """One process that predicts every batch itself."""

    def announce(self, splits: list[str]) -> None:
        """Tell any other ranks which splits are about to be scored, in order."""

    def predicted(self, predict: Callable[[B], P], batches: Iterable[B]) -> Iterator[tuple[B, P]]:
        for batch in batches:
            yield batch, predict(batch)


class LeaderGone(Exception):
    """The leading rank has ended, and has given the reason itself."""


class SharedAmongRanks(Unshared):
    """Ranks that take the batches in turn, and send their predictions to the leader, which alone adds up the scores.

    So each window is scored once, in the order of a single process. Every rank must make this at the same point.
    """

    def __init__(self) -> None:
        self.group = distributed.new_group(backend="gloo", timeout=PATIENCE)
        self.rank, self.count = distributed.get_rank(), distributed.get_world_size()

    def announce(self, splits: list[str]) -> None:
        for rank in range(1, self.count):
            distributed.send_object_list([splits], rank, self.group)

    def predicted(self, predict: Callable[[B], P], batches: Iterable[B]) -> Iterator[tuple[B, P]]:
        for number, batch in enumerate(batches):
            rank = number % self.count
            yield batch, self._receive(rank) if rank else predict(batch)

    def next_splits(self) -> list[str]:
        """Wait for the leader's announcement. An empty one means that it needs no more help."""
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
