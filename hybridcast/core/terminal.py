"""The terminal: results on standard output; notices and progress on standard error."""

import logging
import platform
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Column, Table


def console(stderr: bool = False) -> Console:
    """Return a console that reads no markup in users' names, and leaves a long line whole so that it can be pasted."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def print_table(
    headings: Iterable[str], rows: Iterable[Sequence[str]], title: str = "", whole: bool = False, numbers: bool = False
) -> None:
    """Print a table after a blank line. If `whole`, no cell is cut short to fit the terminal.

    A table of `numbers` has them close together and aligned on the right, after a column of names.
    """
    screen, table = console(), Table(*map(Column, headings), box=box.SIMPLE_HEAD, show_edge=False)
    if numbers:
        table.padding = (0, 0, 0, 1)
        table.pad_edge = False
        for column in table.columns[1:]:
            column.justify = "right"
    for row in rows:
        table.add_row(*row)
    if whole:
        screen.width = max(screen.width, screen.measure(table, options=screen.options.update_width(10_000)).maximum)
    screen.print(f"\n{title}" if title else "", style="bold")
    screen.print(table, soft_wrap=False)


def shown(path: Path) -> Path:
    """Shorten a path to start from the working folder, if it lies there."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def pasteable(*words: str) -> str:
    """Join words into a command line, quoted for this system's shell."""
    return " ".join(map(_quoted_for_windows, words)) if platform.system() == "Windows" else shlex.join(words)


def _quoted_for_windows(word: str) -> str:
    """Put double quotes where needed. cmd.exe knows no single ones, and a backslash is special only before a quote."""
    if re.fullmatch(r"[\w+=:./\\-]+", word):
        return word
    escaped = re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', r"\"")
    return f'"{escaped}"'


def progress_bar() -> Progress:
    """Return a bar that shows on a terminal only, and clears itself."""
    screen = console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    hidden = not screen.is_terminal or logging.getLogger("hybridcast").level == logging.ERROR
    return Progress(*columns, console=screen, transient=True, disable=hidden, refresh_per_second=2)


class Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            console(stderr=True).print(f"Notice: {record.getMessage()}", style="yellow")
        else:
            console(stderr=True).print(record.getMessage())


def show_notices() -> None:
    """Send the package's log to the terminal."""
    log = logging.getLogger("hybridcast")
    log.handlers, log.propagate = [Notices()], False
    log.setLevel(logging.INFO)


@contextmanager
def quietly() -> Iterator[None]:
    """Hold back all of the package's log but errors, and its progress bars."""
    log = logging.getLogger("hybridcast")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)
