"""Advice to use `data=table`, for a command that has failed on a table of samples without time."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from hybridcast.commands.overrides import in_sections, key_of, pasteable
from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError
from hybridcast.core.settings import AUTO, HYBRID, RIVAL_NAMES

# These sources read the user's own files, or are the default of a command that names no source.
GENERAL = ("series", "grid", "demo")
OF_TIME = [
    f"data.{key}"
    for key in (
        "time_column",
        "time_origin",
        "date_format",
        "history",
        "horizon",
        "step",
        "forecasts",
        "file_pattern",
        "columns",
        "site_column",
    )
]
MODELS = ("mlp", AUTO, HYBRID, *RIVAL_NAMES)


def speaks_of_time(keys: Iterable[str]) -> bool:
    """Tell whether any of a command's keys shows that the user means the data to be a time series."""
    return any(in_sections(key, OF_TIME) for key in keys)


def table_advice(command: str, words: Sequence[str], data: DataSettings) -> list[str]:
    """Return a sentence and a command to paste, if the one file in `data.path` seems to hold samples."""
    from hybridcast.io.paths import find_files
    from hybridcast.io.tables.reader import SUFFIXES
    from hybridcast.io.tables.table import ReadOptions
    from hybridcast.io.tables.timeless import lacks_time, may_hold_samples

    if data.source not in GENERAL or not data.path or data.forecasts or "experiment" in map(key_of, words):
        return []
    keys = ("encoding", "delimiter", "header_line", "sheet", "time_column")
    with suppress(UserError):
        files = find_files(data.path, SUFFIXES)
        options = ReadOptions(**{key: data.options[key] for key in keys if data.options.get(key)})
        if files[0].lower().endswith(SUFFIXES) and (lacks_time if files[1:] else may_hold_samples)(files[0], options):
            line = pasteable("hybridcast", command, "data=table", *_for_a_table(words))
            return ["If its rows are samples, and no series in time, use data=table:", f"  {line}"]
    return []


def _for_a_table(words: Sequence[str]) -> Iterator[str]:
    """Yield the words without those that are about time, or about a network that needs it."""
    from hybridcast.data.tables.source import USED, TableKeys

    keeps_model = any(word == f"model={model}" for word in words for model in MODELS)
    for word in words:
        section, name, *rest = [*key_of(word).split("."), ""]
        if section == "data" and name == "split":
            if rest[0] in ("group", "distance_km", "folds", "fold", "refit"):
                yield word
        elif section == "data":
            if name != "source" and name in (*USED, *TableKeys.model_fields):
                yield word
        elif section != "model" or (keeps_model and name in ("", "width", "depth", "dropout", "copies")):
            yield word


@contextmanager
def leading_to_tables(command: str, words: Sequence[str], data: DataSettings) -> Iterator[None]:
    """Add the `table_advice` to a mistake's message."""
    try:
        yield
    except UserError as error:
        if advice := table_advice(command, words, data):
            raise UserError("\n".join([str(error), *advice])) from error
        raise
