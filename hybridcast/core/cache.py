"""Where hybridcast keeps what it can make again."""

import logging
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from hybridcast.core.errors import UserError

log = logging.getLogger(__name__)
# Backup programs skip a folder that holds this file, and so does the search for data (bford.info/cachedir).
TAG, SIGNATURE = "CACHEDIR.TAG", "Signature: 8a477f597d28d172789f06886806bc55\n"


def in_bytes(size: float) -> str:
    for unit, name in (1e12, "TB"), (1e9, "GB"), (1e6, "MB"):
        if size >= 0.9995 * unit:  # Anything more would be rounded to 1000 of the next unit.
            return f"{size / unit:.3g} {name}"
    return f"{size / 1e3:.3g} kB"


@dataclass(frozen=True)
class Cache:
    """A folder of entries that can be made again, so that all of it can be deleted while nothing runs.

    An entry `KEY` is made as `KEY.*.partial` under the lock `KEY.lock`, and then renamed. So a draft whose lock is free
    belongs to a job that was killed.
    """

    folder: Path
    keep_free_gb: float = 1.0

    @classmethod
    def at(cls, folder: str | None = None, keep_free_gb: float = 1.0) -> "Cache":
        """Return the cache in `folder`, or else in $HYBRIDCAST_CACHE, or else in the user's cache folder."""
        chosen = folder or os.environ.get("HYBRIDCAST_CACHE") or platformdirs.user_cache_dir("hybridcast")
        return cls(Path(chosen).expanduser().absolute(), keep_free_gb)

    @property
    def free(self) -> int:
        return shutil.disk_usage(next(path for path in (self.folder, *self.folder.parents) if path.exists())).free

    def fits(self, size: int) -> bool:
        return size + 1e9 * self.keep_free_gb <= self.free

    def require(self, size: int, what: str) -> None:
        """Refuse to write `size` bytes unless they leave `keep_free_gb`."""
        if not self.fits(size):
            free = self.free
            lower = "lower data.keep_free_gb, " if size < free else ""
            raise UserError(
                f"{what} needs {in_bytes(size)} in {self.folder}, whose disk has {in_bytes(free)} free and must keep "
                f"data.keep_free_gb={self.keep_free_gb:g}. Choose another disk with data.cache=FOLDER, {lower}use "
                "less data, or delete that folder's old entries while nothing runs."
            )

    def entry(self, section: str, key: str, write: Callable[[Path], object]) -> Path:
        """Return the file or folder of this key. If there is none, one job makes it with `write` while others wait."""
        target = self.folder / section / key
        if not target.exists():
            with self._draft(section, key) as draft:
                if not target.exists():
                    write(draft)
                    draft.rename(target)
        return target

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
            folder.mkdir(parents=True, exist_ok=True)
            if not (folder / TAG).exists():
                (folder / TAG).write_text(SIGNATURE)
            try:
                lock.acquire(blocking=False)
            except Timeout:
                log.info("Waiting for another job, which is reading the same files")
                lock.acquire()
            _remove_abandoned(folder, key)
            stage.mkdir()
            yield stage / key
        except OSError as error:
            raise UserError(
                f"The cache in {self.folder} can't be written: {error.strerror or error}. "
                "Choose another folder with data.cache=FOLDER."
            ) from error
        finally:
            shutil.rmtree(stage, ignore_errors=True)
            lock.release()

    @contextmanager
    def in_use(self) -> Iterator["Cache"]:
        """Make this the cache of all the readers until the block ends."""
        token = _in_use.set(self)
        try:
            yield self
        finally:
            _in_use.reset(token)


_in_use: ContextVar[Cache | None] = ContextVar("cache", default=None)


def current_cache() -> Cache:
    return _in_use.get() or Cache.at()


def _remove_abandoned(folder: Path, locked: str) -> None:
    """Delete the drafts of killed jobs: those of the key that this job has `locked`, and those whose lock is free."""
    for stage in folder.glob("*.partial"):
        key = stage.name.rsplit(".", 2)[0]
        if key == locked:
            shutil.rmtree(stage, ignore_errors=True)
            continue
        with suppress(Timeout, OSError), FileLock(folder / f"{key}.lock", blocking=False):
            shutil.rmtree(stage)
