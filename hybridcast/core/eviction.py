"""Dropping a cache's entries that were least recently used."""

import shutil
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hybridcast.core.leases import guard, leased_entries

# The modification time of `KEY.used` is the entry's last use. The entry's own time must not change, since fingerprints
# include it. Only entries with this file beside them are ever dropped, so a user's own files in the cache's folder are
# safe.
USED = ".used"


@dataclass(frozen=True)
class Entry:
    path: Path
    size: int
    last_used: int

    @property
    def name(self) -> str:
        return f"{self.path.parent.name}/{self.path.name}"


def size_of(path: Path) -> int:
    """Return the bytes in a file, or in all the files of a folder."""
    return sum(each.stat().st_size for each in (path, *path.rglob("*")) if each.is_file())


def list_entries(cache: Path) -> list[Entry]:
    """Return the entries of a cache, from the least to the most recently used."""
    entries = []
    for mark in cache.glob(f"*/*{USED}"):
        path = mark.with_suffix("")
        with suppress(FileNotFoundError):  # Another job may have dropped it just now.
            if path.exists():
                entries.append(Entry(path, size_of(path), mark.stat().st_mtime_ns))
    return sorted(entries, key=lambda entry: entry.last_used)


def idle_bytes(cache: Path) -> int:
    """Return the size of the entries that no job is using."""
    entries = list_entries(cache)
    if not entries:
        return 0
    with guard(cache):
        leased = leased_entries(cache)
    return sum(entry.size for entry in entries if entry.name not in leased)


def drop_oldest(cache: Path, wanted: float) -> int:
    """Drop idle entries, the least recently used first, until `wanted` bytes are free. Return the bytes dropped."""
    entries, dropped, bins = list_entries(cache), 0, []
    with guard(cache):
        leased = leased_entries(cache)
        for entry in entries:
            if dropped >= wanted:
                break
            if entry.name not in leased:
                with suppress(OSError):  # It may be another user's.
                    bins.append(_set_aside(entry.path))
                    dropped += entry.size
    for folder in bins:
        shutil.rmtree(folder, ignore_errors=True)
    return dropped


def _set_aside(path: Path) -> Path:
    """Turn an entry into an abandoned draft in one step, so that no job ever finds it half deleted."""
    folder = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.partial")
    folder.mkdir()
    path.rename(folder / path.name)
    path.with_name(path.name + USED).unlink(missing_ok=True)
    return folder
