"""Dotted keys, and the translation of a shell's words or of a dict into overrides in Hydra's grammar."""

import datetime
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from numbers import Number
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from hybridcast.core.errors import UserError
from hybridcast.core.terminal import pasteable

# The values of PATHS, NAMES and TEXTS are text, even when they look like a number, a list or a function call.
PATHS = (
    "data.path",
    "data.attributes",
    "data.series",
    "data.series.path",
    "data.coarse.path",
    "data.forecasts.path",
    "data.cache",
    "climatology",
    "points.path",
    "observations.path",
    "observations.attributes",
    "orography",
    "checkpoint",
    "forecast",
    "output",
    "init_from",
    "resume",
    "hydra.run.dir",
    "hydra.sweep.dir",
)
NAMES = (
    "data.targets",
    "data.diagnostics",
    "data.inputs",
    "data.forcings",
    "data.statics",
    "data.categories",
    "data.exclude",
    "data.id_column",
    "data.sites",
    "data.time_column",
    "data.columns",
    "freeze",
    "sites",
    "variables",
)
TEXTS = (
    *("data.site_column", "data.variable_column", "data.site_id", "data.file_pattern", "data.sheet"),
    *("data.date_format", "data.decimal", "data.delimiter"),
    *("data.forecasts.date_format", "data.forecasts.decimal", "data.forecasts.delimiter", "data.forecasts.site_id"),
)
# Each of these sections may be given as its path alone.
PATH_SECTIONS = ("data.forecasts", "points", "observations")
# The presets of version 0.1.0 lacked these keys, so a command may add one with a plus for the user's own network.
LATER_MODEL_KEYS = [f"model.{name}" for name in ("window", "levels", "level_depth", "shifts", "gated")]
# The further keys of these sections are arguments of the code that they name, and are checked against that code.
OPEN_SECTIONS = ("trainer.", "logger.", "optimizer.", "scheduler.", "loss.", "task.")
OVERRIDE = re.compile(r"([+~]*)([^=]+)=(.*)", re.DOTALL)
# Hydra reads these words as something other than text.
KEYWORDS = ("null", "true", "false", "inf", "nan")
CLOSERS = {"[": "]", "(": ")", "{": "}"}


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def path_word(paths: Iterable[str]) -> str:
    """Write `data.path` as a list. Only paths that need quotes get them, since a shell must quote those again."""
    words = (path if re.fullmatch(r"/[\w./-]*", path, re.ASCII) else quoted(path) for path in paths)
    return f"data.path=[{','.join(words)}]"


def split_commas(text: str) -> list[str]:
    """Split at the commas that stand outside brackets and quotes."""
    parts = [""]
    open_marks: list[str] = []
    for character in text:
        if character == "," and not open_marks:
            parts.append("")
            continue
        in_quotes = bool(open_marks) and open_marks[-1] in "'\""
        opens_quote = character in "'\"" and parts[-1].strip()[-1:] in "[,:"  # Elsewhere it is an apostrophe.
        if open_marks and character == open_marks[-1]:
            open_marks.pop()
        elif not in_quotes and (character in CLOSERS or opens_quote):
            open_marks.append(CLOSERS.get(character, character))
        parts[-1] += character
    return [part.strip() for part in parts]


def parses(value: str) -> bool:
    try:
        OverridesParser.create().parse_override(f"key={value}")
    except HydraException:
        return False
    return True


def exists(text: str) -> bool:
    try:
        return bool(text) and Path(text).expanduser().exists()
    except (OSError, RuntimeError):
        return False


def quoted_where_needed(key: str, text: str) -> str:
    """Quote a value, or each item of a list, wherever Hydra would otherwise misread it."""
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    if is_quoted or text == "null":
        return text
    if text.startswith("[") and text.endswith("]") and not (key in PATHS and exists(text)):
        return f"[{','.join(quoted_where_needed(key, item) for item in split_commas(text[1:-1]) if item)}]"
    if key in PATHS and text.startswith("~"):
        text = os.path.expanduser(text)  # noqa: PTH111 (Path would rewrite the rest of the text)
    return quoted(text) if key in PATHS + NAMES + TEXTS or not parses(text) else text


def in_hydra_grammar(word: str, sweeping: bool) -> str:
    """Turn a `key=value` word into an override. In a sweep, commas separate the values of the runs."""
    match = OVERRIDE.fullmatch(word)
    if match is None:
        if word.startswith("~") and not word.startswith("~/"):
            return word
        hint = f"Did you mean {pasteable(f'data.path={word}')}?" if exists(word) else "Quote a value that has spaces."
        raise UserError(f"{word} is not of the form key=value. {hint}")
    prefix, key, value = match.groups()
    if not re.fullmatch(r"[\w./@-]+", key, re.ASCII):
        section = key.rpartition(".")[0]
        raise UserError(
            f"{key} can't be a key on the command line. Use the variable's plain name, as in {section}.NAME."
        )
    if key in PATH_SECTIONS and prefix != "~" and value != "null" and not value.startswith("{"):
        prefix, key = "", f"{key}.path"  # The section's other keys are then kept, wherever they were set.
    choices = [value] if (key in PATHS and exists(value)) or value == "," else split_commas(value)
    if len(choices) > 1 and not sweeping:
        if key not in PATHS + TEXTS:
            raise UserError(
                f"{word} has several values. For a list, write {pasteable(f'{key}=[{value}]')}. "
                "For one run with each value, add -m."
            )
        choices = [value]
    # Entries of a mapping, such as loss.weights.t2m, can't be in a preset. They are checked after composition.
    if not prefix and (key.count(".") > 1 or key.endswith("._target_")) and not key.startswith("hydra"):
        prefix = "++"
    if prefix == "+" and key in LATER_MODEL_KEYS:
        prefix = "++"
    return f"{prefix}{key}={','.join(quoted_where_needed(key, choice) for choice in choices)}"


def as_typed(override: str) -> str:
    """Return the plainest word that becomes this override, without the quotes and signs that were added for Hydra."""
    for word in (override.replace("'", "").removeprefix("++"), override.replace("'", ""), override.removeprefix("++")):
        with suppress(UserError):
            if in_hydra_grammar(word, sweeping=False) == override:
                return word
    return override


def key_of(override: str) -> str:
    return override.lstrip("+~").partition("=")[0]


def values_by_key(words: Iterable[str]) -> dict[str, str]:
    """Return the value of each `key=value` word as it was typed. The last word for a key counts."""
    return {key_of(word): word.partition("=")[2] for word in words}


def forced(words: Iterable[str]) -> list[str]:
    """Mark the dotted keys with Hydra's `++`, which sets a key whether or not the config has it."""
    return [f"++{word.lstrip('+')}" if "." in key_of(word) and word[0] != "~" else word for word in words]


def in_sections(key: str, sections: Iterable[str]) -> bool:
    """Tell whether a dotted key is one of `sections`, or lies inside one."""
    return any(f"{key}.".startswith(f"{section}.") for section in sections)


def value_at(config: Any, key: str) -> Any:
    """Return the value of a dotted key in a nested config, or None if there is none."""
    for part in key.split("."):
        config = config.get(part) if isinstance(config, dict) else None
    return config


def set_value(config: dict[str, Any], key: str, value: Any) -> None:
    *sections, name = key.split(".")
    for section in sections:
        if not isinstance(config.get(section), dict):
            config[section] = {}
        config = config[section]
    config[name] = value


def as_words(settings: Iterable[str | Mapping[str, Any]]) -> list[str]:
    """Return `key=value` words for a mix of such words, lists of them and dicts, whose keys may be nested or dotted."""
    words: list[str] = []
    for each in settings:
        if isinstance(each, str):
            words.append(each)
        elif isinstance(each, Mapping):
            for key, value in flattened(each):
                sign = "++" if key.startswith(OPEN_SECTIONS) else ""
                words.append(f"{sign}{key}={_value_in_hydra_grammar(key, value)}")
        elif isinstance(each, list | tuple):
            words += as_words(each)
        else:
            raise UserError(f"The setting {each!r} is neither a word, such as 'model=lstm', nor a dict.")
    return words


def flattened(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted keys of a nested config, with their values."""
    for name, value in section.items():
        # The sign that adds or removes a key stands before the whole key.
        sign, rest = re.split(r"(?=[^+~])|$", str(name), maxsplit=1)
        key = f"{sign}{prefix}{rest}"
        if isinstance(value, Mapping) and value:
            yield from flattened(value, f"{key}.")
        else:
            yield key, value


def _value_in_hydra_grammar(key: str, value: Any) -> str:
    """Write a Python value in Hydra's grammar. Text stays text, even when it looks like a number."""
    if hasattr(value, "tolist"):  # NumPy's and pandas' arrays and numbers.
        value = value.astype(str).tolist() if value.dtype.kind == "M" else value.tolist()
    if value is None:
        return "null"
    if isinstance(value, Number):
        return str(value).lower()
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{name}:{_value_in_hydra_grammar(key, each)}" for name, each in value.items()) + "}"
    if isinstance(value, list | tuple | range):
        return "[" + ",".join(_value_in_hydra_grammar(key, each) for each in value) + "]"
    if not isinstance(value, str | os.PathLike | datetime.date):
        raise UserError(
            f"{key} is given a {type(value).__name__}, which a config can't hold. Give text, numbers, lists or dicts."
        )
    text = value.isoformat() if isinstance(value, datetime.date) else str(value)
    is_plain = re.fullmatch(r"[A-Za-z_][\w.-]*", text, re.ASCII) and text.lower() not in KEYWORDS
    return text if is_plain else quoted(text)
