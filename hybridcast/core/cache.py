"""The cache, a folder in which hybridcast keeps files that it can make again."""

import logging
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import platformdirs
from filelock import FileLock, Timeout

from hybridcast.core.context import set_for_block
from hybridcast.core.errors import UserError
from hybridcast.core.eviction import USED, drop_oldest, idle_bytes, list_entries, size_of
from hybridcast.core.leases import LEASES, guard, present_lease

log = logging.getLogger(__name__)
# Backup programs skip a folder that holds this file, and so does the search for data (bford.info/cachedir).
TAG, SIGNATURE = "CACHEDIR.TAG", "Signature: 8a477f597d28d172789f06886806bc55\n"
# The keys of `data` that say where and how much to cache. They make no difference to a result.
CACHE_KEYS = ("cache", "keep_free_gb", "max_cache_gb")
LIMIT_FILE, DEFAULT_LIMIT_GB = "max_cache_gb.txt", 50.0


class Unwritable(UserError):
    """The cache can only be read, or its disk has no room."""


def in_bytes(size: float) -> str:
    for unit, name in (1e12, "TB"), (1e9, "GB"), (1e6, "MB"):
        if size >= 0.9995 * unit:  # Anything more would be rounded to 1000 of the next unit.
            return f"{size / unit:.3g} {name}"
    return f"{size / 1e3:.3g} kB"


@dataclass(frozen=True)
class Cache:
    """A folder of entries that can be made again, so that all of it can be deleted while nothing runs.

    An entry `KEY` is made as `KEY.*.partial` under the lock `KEY.lock`, and then renamed. So a draft whose lock is free
    belongs to a job that was killed. The folder remembers the last `max_gb` that it was given, since a command that
    knew nothing of a raised limit would drop the large entries that it was raised for.
    """

    folder: Path
    keep_free_gb: float = 1.0
    max_gb: float | None = None

    @classmethod
    def at(cls, folder: str | None = None, keep_free_gb: float = 1.0, max_gb: float | None = None) -> "Cache":
        """Return the cache in `folder`, or else in $HYBRIDCAST_CACHE, or else in the user's cache folder."""
        chosen = folder or os.environ.get("HYBRIDCAST_CACHE") or platformdirs.user_cache_dir("hybridcast")
        return cls(Path(chosen).expanduser().absolute(), keep_free_gb, max_gb)

    @property
    def free(self) -> int:
        return shutil.disk_usage(next(path for path in (self.folder, *self.folder.parents) if path.exists())).free

    @property
    def limit_gb(self) -> float:
        if self.max_gb is not None:
            return self.max_gb
        try:
            return float((self.folder / LIMIT_FILE).read_text())
        except (OSError, ValueError):
            return DEFAULT_LIMIT_GB

    def _lacking(self, size: int) -> float:
        """Return the bytes that the disk lacks for `size` more, which is negative where it has room to spare."""
        return size + 1e9 * self.keep_free_gb - self.free

    def fits(self, size: int) -> bool:
        """Tell whether `size` bytes leave `keep_free_gb`, if need be once the idle entries are dropped."""
        lacking = self._lacking(size)
        with suppress(OSError):
            return lacking <= 0 or lacking <= idle_bytes(self.folder)
        return False

    def require(self, size: int, what: str) -> None:
        """Make room for `size` bytes, or refuse them if they can't leave `keep_free_gb`."""
        if not self.fits(size):
            free = self.free
            lower = "lower data.keep_free_gb, " if size < free else ""
            raise Unwritable(
                f"{what} needs {in_bytes(size)} in {self.folder}, whose disk has {in_bytes(free)} free and must keep "
                f"data.keep_free_gb={self.keep_free_gb:g}. Choose another disk with data.cache=FOLDER, {lower}or use "
                "less data."
            )
        if (lacking := self._lacking(size)) > 0:
            dropped = drop_oldest(self.folder, lacking)
            log.info(f"Dropped {in_bytes(dropped)} of old entries from the cache, to make room on its disk")

    def scratch_file(self, size: int, what: str) -> IO[bytes]:
        """Make room for `size` bytes, and open a file without a name for them, which goes when it is closed."""
        self.require(size, what)
        self.folder.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=self.folder)

    def entry(self, section: str, key: str, write: Callable[[Path], object]) -> Path:
        """Return the file or folder of this key. If there is none, one job makes it with `write` while others wait."""
        target, added = self.folder / section / key, 0
        with suppress(OSError):  # A cache that can only be read still serves the entries that it has.
            self._lease(target)
        if not target.exists():
            with self._draft(section, key) as draft:
                if not target.exists():
                    write(draft)
                    added = size_of(draft)
                    draft.rename(target)
        with suppress(OSError):
            target.with_name(key + USED).touch()
            self._keep_within_limit(added)
        return target

    def _lease(self, target: Path) -> None:
        """Keep an entry from being dropped until the job ends."""
        lease, name = present_lease(self.folder), f"{target.parent.name}/{target.name}"
        if name not in lease.entries:
            with guard(self.folder):
                _make_section(self.folder / LEASES)
                lease.add(name)
                if self.max_gb is not None:
                    (self.folder / LIMIT_FILE).write_text(f"{self.max_gb}\n")

    def _keep_within_limit(self, added: int) -> None:
        """Drop old entries if the cache exceeds its limit. A job checks again each time it has added 1% of that."""
        lease, limit = present_lease(self.folder), 1e9 * self.limit_gb
        lease.allowance -= added
        if not added or lease.allowance > 0:
            return
        lease.allowance = limit / 100
        excess = sum(entry.size for entry in list_entries(self.folder)) - limit
        if excess > 0 and (dropped := drop_oldest(self.folder, excess)):
            log.info(
                f"Dropped {in_bytes(dropped)} of old entries from the cache, "
                f"whose limit is data.max_cache_gb={self.limit_gb:g}"
            )

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield a folder that lasts as long as the block. The system's temporary one is often small, or in memory."""
        key = uuid.uuid4().hex
        try:
            with self._draft("scratch", key) as draft:
                draft.mkdir()
                yield draft
        finally:
            with suppress(OSError):
                (self.folder / "scratch" / f"{key}.lock").unlink()

    @contextmanager
    def _draft(self, section: str, key: str) -> Iterator[Path]:
        folder = self.folder / section
        stage, lock = folder / f"{key}.{uuid.uuid4().hex[:8]}.partial", FileLock(folder / f"{key}.lock")
        try:
            _make_section(folder)
            try:
                lock.acquire(blocking=False)
            except Timeout:
                log.info("Waiting for another job, which is reading the same files")
                lock.acquire()
            _remove_abandoned(folder, key)
            stage.mkdir()
            yield stage / key
        except OSError as error:
            raise Unwritable(
                f"The cache in {self.folder} can't be written: {error.strerror or error}. "
                "Choose another folder with data.cache=FOLDER."
            ) from error
        finally:
            shutil.rmtree(stage, ignore_errors=True)
            lock.release()

    @contextmanager
    def in_use(self) -> Iterator["Cache"]:
        """Make this the cache of all the readers until the block ends."""
        with set_for_block(_in_use, self):
            yield self


_in_use: ContextVar[Cache | None] = ContextVar("cache", default=None)


def current_cache() -> Cache:
    return _in_use.get() or Cache.at()


def _make_section(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / TAG).exists():
        (folder / TAG).write_text(SIGNATURE)


def _remove_abandoned(folder: Path, locked: str) -> None:
    """Delete the drafts of killed jobs: those of the key that this job has `locked`, and those whose lock is free."""
    for stage in folder.glob("*.partial"):
        key = stage.name.rsplit(".", 2)[0]
        if key == locked:
            shutil.rmtree(stage, ignore_errors=True)
            continue
        with suppress(Timeout, OSError), FileLock(folder / f"{key}.lock", blocking=False):
            shutil.rmtree(stage)
