"""Leases, by which a job tells all the others which entries of a cache it is using.

A lease is a list of entries in the cache's `leases/`, beside a lock that its job holds. The system frees the lock of a
job that is killed, so a lease never outlives its job. One lease lists any number of entries, and takes one open file.
"""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from filelock import FileLock, Timeout

from hybridcast.core.context import set_for_block

LEASES = "leases"


class Lease:
    """The entries of one cache that one job is using, each written as `section/key`."""

    def __init__(self, cache: Path) -> None:
        self.process = os.getpid()
        self.entries: set[str] = set()
        # The bytes that the job may add before it measures the cache again.
        self.allowance = 0.0
        self._list = cache / LEASES / f"{uuid.uuid4().hex}.txt"
        self._lock = FileLock(self._list.with_suffix(".lock"), thread_local=False)

    def add(self, entry: str) -> None:
        """List an entry. The caller holds the cache's `guard`."""
        if not self._lock.is_locked:
            self._lock.acquire()
        with self._list.open("a") as file:
            print(entry, file=file)
        self.entries.add(entry)

    def end(self) -> None:
        self._lock.release()
        _delete(self._list)


def guard(cache: Path) -> FileLock:
    """Return the lock under which entries are leased and dropped, so that none is dropped just as it is taken."""
    return FileLock(cache / f"{LEASES}.lock")


def leased_entries(cache: Path) -> set[str]:
    """Return the entries that any job is using, and delete the leases of killed jobs. The caller holds the `guard`."""
    entries: set[str] = set()
    for listed in (cache / LEASES).glob("*.txt"):
        try:
            with FileLock(listed.with_suffix(".lock"), blocking=False):
                _delete(listed)
        except (Timeout, PermissionError):  # The lock of another user's job may not be ours to try.
            with suppress(FileNotFoundError):
                entries.update(listed.read_text().splitlines())
    return entries


def _delete(listed: Path) -> None:
    for file in listed, listed.with_suffix(".lock"):
        with suppress(OSError):
            file.unlink()


# What is read outside any `leasing` block, as in a notebook, stays leased until the process ends.
_of_process: dict[Path, Lease] = {}
_of_job: ContextVar[dict[Path, Lease]] = ContextVar("leases")


def present_lease(cache: Path) -> Lease:
    leases = _of_job.get(_of_process)
    if cache not in leases or leases[cache].process != os.getpid():  # A forked process may outlive its parent.
        leases[cache] = Lease(cache)
    return leases[cache]


@contextmanager
def leasing() -> Iterator[None]:
    """Keep the entries that the block takes from any cache until the block ends, and no longer."""
    leases: dict[Path, Lease] = {}
    try:
        with set_for_block(_of_job, leases):
            yield
    finally:
        for lease in leases.values():
            lease.end()
