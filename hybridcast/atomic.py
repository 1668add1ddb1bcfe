"""Writing a file or folder so that it is either whole or absent."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hybridcast.errors import UserError


@contextmanager
def atomically(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder at. It takes the target's place only if the block ends well."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        stage = Path(tempfile.mkdtemp(prefix=f".{target.name}.", suffix=".partial", dir=target.parent))
        try:
            draft = stage / target.name
            yield draft
            if draft.is_dir() and target.is_dir():
                target.rename(stage / "replaced")
            draft.replace(target)
        finally:
            shutil.rmtree(stage, ignore_errors=True)
    except OSError as error:
        raise UserError(
            f"Could not write {target}: {error.strerror or error}. Free some space, or choose a folder that you can "
            "write to."
        ) from error
