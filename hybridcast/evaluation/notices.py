"""The notices that bear on a score, which are gathered from the log so that the report can repeat them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

# Warnings from these modules can change what is scored, or what a score means.
SOURCES = ("io", "data", "physics", "tasks", "inference", "evaluation", "training.fine_tuning")
# These modules are exceptions: their warnings concern only files and settings.
IGNORED = ("io.maps.download", "inference.overwriting", "tasks.rivals.task")
# Warnings about the validation split are left out. The report covers the test split, which gets the same warning if it
# has the same problem.
OF_VALIDATION = ("`val`", "data.split.val")


class Gatherer(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.notices: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        module, message = record.name.removeprefix("hybridcast."), record.getMessage()
        bears_on_scores = module.startswith(SOURCES) and not module.startswith(IGNORED)
        if bears_on_scores and not any(words in message for words in OF_VALIDATION) and message not in self.notices:
            self.notices.append(message)


@contextmanager
def gathering_notices() -> Iterator[None]:
    """Gather the notices of a block, which should begin before the data is read."""
    package, gatherer = logging.getLogger("hybridcast"), Gatherer()
    package.addHandler(gatherer)
    try:
        yield
    finally:
        package.removeHandler(gatherer)


def gathered_notices() -> list[str]:
    """Return the notices that the innermost `gathering_notices` block has collected, or none outside a block."""
    gatherers = [each for each in logging.getLogger("hybridcast").handlers if isinstance(each, Gatherer)]
    return gatherers[-1].notices if gatherers else []
