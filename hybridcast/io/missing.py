"""`data.missing_values`: the codes that mean "no value", in every variable or in single ones."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator

from hybridcast.core.sections import as_list

# Beside the entries of single variables, this one holds for all of them.
ALL = "all"
NUMBER = re.compile(r"[-+]?[\d.]*\d(e[-+]?\d+)?")
Code = str | float


def _as_lists(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(name): as_list(codes) for name, codes in value.items()}
    return as_list(value)


# A list of codes for all variables, or lists by the variables' names.
MissingValues = Annotated[list[Code] | dict[str, list[Code]], BeforeValidator(_as_lists)]


def by_variable(setting: MissingValues | None) -> dict[str, list[Code]]:
    """Return either form of the setting as lists by name, where `all` has the codes of every variable."""
    lists = _as_lists(setting)
    return lists if isinstance(lists, dict) else {ALL: list(lists)}


def with_codes(setting: MissingValues | None, codes: Iterable[Code], name: str = ALL) -> MissingValues:
    """Return the setting with further codes, of all variables or of the named one."""
    lists = by_variable(setting)
    lists[name] = [*lists.get(name, ()), *codes]
    return lists[ALL] if lists.keys() == {ALL} else lists


def plain_key(name: str) -> str:
    """Reduce a name to what can stand in a key on the command line, so that `Snow depth (cm)` is `snow_depth`."""
    without_units = re.sub(r"(?<=.)[\s_]*(\(.+\)|\[.+\])$", "", name.strip())
    return re.sub(r"[\W_]+", "_", without_units).strip("_").casefold() or name


def as_key(name: str) -> str:
    """Return the name unchanged if it can be part of a config key, and otherwise its `plain_key`."""
    return name if name.isidentifier() else plain_key(name)


def key_for(name: str) -> str:
    """Return the key by which a command line can refer to a variable, or `all` if Hydra can't spell its name."""
    key = as_key(name)
    # Hydra's keys are ASCII, and don't start with a digit.
    return re.sub(r"^(?=\d)", "_", key) if re.fullmatch(r"\w+", key, re.ASCII) else ALL


def codes_of(setting: MissingValues | None, *spellings: str) -> list[Code]:
    """List the codes of the variable that has these names. Letter case, punctuation and units don't matter."""
    lists = by_variable(setting)
    # A key that is spelt exactly comes first, so that `T` and `t` can each have their own.
    keys = [key for key in lists if key in spellings]
    keys = keys or [key for key in lists if plain_key(key) in map(plain_key, spellings)]
    return [code for key in dict.fromkeys([ALL, *keys]) for code in lists.get(key, ())]


def has_own_codes(setting: MissingValues | None, name: str) -> bool:
    """Tell whether the setting has an entry for this variable, even an empty one."""
    return plain_key(name) in map(plain_key, by_variable(setting))


def numbers_among(codes: Iterable[Code]) -> list[float]:
    return [float(code) for code in codes if NUMBER.fullmatch(str(code))]
