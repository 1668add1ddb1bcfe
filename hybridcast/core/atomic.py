"""Writing a file or folder so that it is either whole or absent."""

import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from hybridcast.core.errors import UserError

# A draft lies in a hidden folder beside its target, with a lock that its writer holds.
STAGE = re.compile(r"\..+\.[a-z0-9_]{8}\.partial")
LOCK = ".writing"
# Of the target's name in that folder's, which must stay within 255 bytes.
NAME_LETTERS = 56
ABANDONED_SECONDS = 86_400
# Some clusters' file systems have no locks.
LOCK_ERRORS = (OSError, NotImplementedError)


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
