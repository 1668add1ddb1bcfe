"""An output may replace an earlier one of its kind, and no other file."""

from collections.abc import Callable
from pathlib import Path

from hybridcast.core.errors import UserError


def refuse_to_replace(path: Path, kind: str, is_of_kind: Callable[[Path], bool]) -> None:
    """Raise a UserError unless the path is free, is an empty file, or holds an earlier output of this `kind`."""
    try:
        if not path.exists() or (path.is_file() and not path.stat().st_size) or is_of_kind(path):
            return
    except OSError as error:
        raise UserError(f"Could not write {path}: {error.strerror or error}. Choose another output.") from error
    raise UserError(
        f"{path} exists, and is no {kind} by hybridcast, so this would overwrite another file. Choose another output, "
        "or move that file."
    )


def has_line(start: str) -> Callable[[Path], bool]:
    """Return the test of whether a file has a line that starts with this text."""

    def test(path: Path) -> bool:
        with path.open("rb") as file:
            return any(line.startswith(start.encode()) for line in file)

    return test
