"""Requests to stop: Ctrl-C, SIGTERM, a closed terminal, and SLURM's warning that the time limit is near."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


def _named(*names: str) -> list[signal.Signals]:
    return [signal.Signals[name] for name in names if name in signal.Signals.__members__]


# Lightning's manual has sbatch scripts ask for the first; submitit asks for the second.
TIME_LIMIT = _named("SIGUSR1", "SIGUSR2")
STOPS = [*_named("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"), *TIME_LIMIT]


class Stopped(BaseException):
    """A request to stop. It passes through `except Exception`, and Lightning doesn't turn it into an exit."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.signal = signal.Signals(number)


@dataclass
class _Requests:
    first: int = 0
    interrupts: int = 0
    deferring: bool = False


_requests = _Requests()


def _handle(number: int, _frame: object) -> None:
    """Record a signal. One often comes twice, as from SLURM and a parent, so only a second Ctrl-C forces a stop."""
    new = not _requests.first
    _requests.first = _requests.first or number
    if number == signal.SIGINT:
        _requests.interrupts += 1
    if (new and not _requests.deferring) or (number == signal.SIGINT and _requests.interrupts > 1):
        raise Stopped(number)


def listen() -> None:
    """Replace any present handlers of the signals. A SIGHUP that `nohup` has switched off stays off."""
    if threading.current_thread() is threading.main_thread():
        for number in STOPS:
            if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, _handle)


def requested() -> int:
    """Return the number of the first signal that came, or 0."""
    return _requests.first


@contextmanager
def stoppable(deferring: bool = False) -> Iterator[None]:
    """Make a signal raise Stopped within the block: at once or, when `deferring`, at the block's end at the latest."""
    handlers = {number: signal.getsignal(number) for number in STOPS}
    was_deferring = _requests.deferring
    _requests.deferring = deferring
    listen()
    try:
        yield
        if _requests.first:
            raise Stopped(_requests.first)
    finally:
        _requests.deferring = was_deferring
        if _handle not in handlers.values():
            _requests.first = _requests.interrupts = 0
        for number, handler in handlers.items():
            if handler is not None and handler is not signal.getsignal(number):
                signal.signal(number, handler)


def leave_to_parent(_worker: int) -> None:
    """Ignore the job's signals in a loader's worker, which must keep serving until the checkpoint is written."""
    for number in STOPS:
        signal.signal(number, signal.SIG_IGN)
