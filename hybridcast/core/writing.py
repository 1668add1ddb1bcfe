"""Writing outputs safely: whole or not at all, never over another kind of file, and with no formula in a CSV file."""

import hashlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from hybridcast.core.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

# A draft lies in a hidden folder beside its target, with a lock that its writer holds.
STAGE = re.compile(r"\..+\.[a-z0-9_]{8}\.partial")
LOCK = ".writing"
# That folder's name takes this many letters of the target's, since it must stay within 255 bytes.
NAME_LETTERS = 56
CHECKSUM_NAME_BYTES = 240
ABANDONED_SECONDS = 86_400
# Some clusters' file systems have no locks.
LOCK_ERRORS = (OSError, NotImplementedError)
SCORES = "scores.csv"
# A spreadsheet runs a cell that starts like this as a formula. A plain signed number is harmless.
FORMULA = re.compile(r"(?![-+]?[\d.]+(?:[eE][-+]?\d+)?$)[=+\-@\t\r]")


@contextmanager
def atomically(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder at. It takes the target's place only if the block ends well."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(target)
        stage = Path(tempfile.mkdtemp(prefix=f".{target.name[:NAME_LETTERS]}.", suffix=".partial", dir=target.parent))
        with ExitStack() as stack:
            stack.callback(shutil.rmtree, stage, ignore_errors=True)
            with suppress(*LOCK_ERRORS):
                stack.enter_context(FileLock(stage / LOCK))
            draft = stage / target.name
            yield draft
            if draft.is_dir() and target.is_dir():
                target.rename(stage / "replaced")
            draft.replace(target)
    except OSError as error:
        raise UserError(
            f"Could not write {target}: {error.strerror or error}. Free some space, or choose a folder that you can "
            "write to."
        ) from error


def _remove_abandoned(target: Path) -> None:
    """Delete the drafts that killed processes left beside the target.

    Another node's lock may not show here, so the draft of another target must also have lain untouched for a day.
    """
    for stage in target.parent.glob(".*.partial"):
        if not STAGE.fullmatch(stage.name) or stage.is_symlink():
            continue
        with suppress(*LOCK_ERRORS):  # A lock that is held raises Timeout, which is an OSError.
            touched = max(path.lstat().st_mtime for path in (stage, *stage.rglob("*")))
            if (stage / target.name).exists() or time.time() - touched > ABANDONED_SECONDS:
                with FileLock(stage / LOCK, blocking=False):
                    pass
                shutil.rmtree(stage)


def refuse_to_replace(path: Path, kind: str, is_of_kind: Callable[[Path], bool]) -> None:
    """Raise a UserError unless the path is free, is an empty file, or holds an earlier output of this `kind`."""
    try:
        if not path.exists() or (path.is_file() and not path.stat().st_size) or is_of_kind(path):
            return
    except OSError as error:
        raise UserError(f"Could not write {path}: {error.strerror or error}. Choose another output.") from error
    raise UserError(
        f"{path} exists, and hybridcast doesn't recognise it as its own {kind}, so it won't overwrite it. Choose "
        "another output, or move that file."
    )


def write_checksum(path: Path) -> None:
    """Keep a file's checksum in a hidden file beside it, by which it can be told from any other."""
    write_text(_checksum(path), _checksum_file(path))


def matches_checksum(path: Path) -> bool:
    stored = _checksum_file(path)
    return stored.is_file() and stored.read_bytes() == _checksum(path).encode()


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _checksum_file(path: Path) -> Path:
    start = os.fsencode(path.name)[:CHECKSUM_NAME_BYTES].decode(errors="ignore")
    return path.with_name(f".{start}.sha256")


def has_line(start: str) -> Callable[[Path], bool]:
    """Return the test of whether a file has a line that starts with this text."""

    def test(path: Path) -> bool:
        with path.open("rb") as file:
            return any(line.startswith(start.encode()) for line in file)

    return test


def write_text(text: str, path: Path) -> None:
    with atomically(path) as draft:
        draft.write_text(text, encoding="utf-8")


def as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell


def _column_as_text(column: "pd.Series") -> "pd.Series":
    """Apply `as_text` to the cells. Few columns need it, which their distinct values show far sooner."""
    return column.map(as_text) if any(as_text(cell) is not cell for cell in set(column.tolist())) else column


def write_csv(tables: Iterable["pd.DataFrame"], path: Path) -> None:
    """Write tables with the same columns one below the other. An apostrophe keeps a would-be formula as text."""
    with atomically(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        for position, table in enumerate(tables):
            text = table.select_dtypes(exclude=["number", "datetime", "timedelta", "bool"])
            safe = table.assign(**{str(name): _column_as_text(column) for name, column in text.items()})
            safe.rename(columns=as_text).to_csv(file, index=False, header=position == 0)
