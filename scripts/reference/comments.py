"""Reading descriptions from the source. A `#:` comment describes the key that is declared on the line below it."""

import inspect
import re
from pathlib import Path
from typing import Any

DESCRIBED = re.compile(r"((?:^ *#: .*\n)+) *(?:\"|self\.)?(\w+)", re.MULTILINE)


def descriptions_in(source: str) -> dict[str, str]:
    """Return the descriptions in some Python or YAML, by the names of their keys."""
    return {name: " ".join(comment.replace("#:", " ").split()) for comment, name in DESCRIBED.findall(source)}


def descriptions_of(owner: Any) -> dict[str, str]:
    """Return the descriptions in a file, a module, a function, or a class and those of its bases that are ours."""
    if isinstance(owner, Path):
        return descriptions_in(owner.read_text(encoding="utf-8"))
    if not inspect.isclass(owner):
        return descriptions_in(inspect.getsource(owner))
    bases = [base for base in reversed(owner.__mro__) if base.__module__.startswith("hybridcast.")]
    return descriptions_in("\n".join(map(inspect.getsource, bases)))


def opening_comment(preset: Path) -> str:
    """Return the comment with which a preset's file begins."""
    text = re.sub(r"^# @package.*\n", "", preset.read_text(encoding="utf-8"))
    comment = re.match(r"(?:# .*\n)*", text)[0]
    return " ".join(line.removeprefix("# ") for line in comment.splitlines())
