"""The options of a source that name files, which its reader declares in the annotations of its arguments."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, get_args

from hybridcast.core.registry import keywords
from hybridcast.io.paths import is_url

# A file, folder, glob or URL. As a Path, a URL would lose a slash.
Location = Annotated[str, "location"]
# A file's name if there is such a file, and otherwise the value itself.
FileOrText = Annotated[str, "file or text"]


def absolute(paths: Sequence[str | Path]) -> list[str]:
    local = (str(path).removeprefix("file://") for path in paths)
    return [path if is_url(path) else str(Path(path).expanduser().absolute()) for path in local]


def path_options(reader: Callable[..., Any], options: Mapping[str, Any]) -> dict[str, str]:
    """Return those of the reader's options that are paths, in full.

    A user's reader may declare none, and then any text that names a file counts.
    """
    declared = {key: list(_parts(annotation)) for key, (annotation, _) in keywords(reader, skip=2).items()}
    marked = any(mark in parts for parts in declared.values() for mark in (Path, Location, FileOrText))
    found = {}
    for key, parts in declared.items():
        if not (value := options.get(key)) or not isinstance(value, str | Path):
            continue
        # Path's own methods raise on a long text, or on an unknown ~name.
        is_file = os.path.isfile(os.path.expanduser(value))  # noqa: PTH111, PTH113
        if Path in parts or Location in parts or (is_file and (FileOrText in parts or not marked)):
            (found[key],) = absolute([value])
    return found


def _parts(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _parts(argument)
