"""Types and values in the words of someone who types them on a command line."""

from collections.abc import Iterable
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

PLAIN_TYPES = {str: ["string"], int: ["integer"], float: ["number"], bool: ["`true`", "`false`"], NoneType: ["`null`"]}
BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def joined(words: Iterable[str], conjunction: str = "and") -> str:
    *others, last = words
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def as_typed(value: Any) -> str:
    """Write a value as it is given on the command line."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{name}:{as_typed(each)}" for name, each in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(as_typed, value))}]"
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value)


def type_in_words(annotation: Any) -> str:
    """Say which values a type allows. The text is empty if it allows any."""
    kinds = _alternatives(annotation)
    return joined(kinds, "or") if set(kinds) - {"`null`"} else ""


def _alternatives(annotation: Any) -> list[str]:
    """List the kinds of value that a type allows. Classes that no command line can give are left out."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        bounds = " and ".join(_bounds(arguments[1:]))
        kinds = _alternatives(arguments[0])
        return [f"{kind} ({bounds})" if bounds and kind in ("integer", "number") else kind for kind in kinds]
    if origin in (Union, UnionType):
        # `typing` reuses equal unions whatever their order, so the order that it gives depends on the imports.
        unordered = {kind for each in arguments for kind in _alternatives(each)}
        kinds = sorted(unordered, key=lambda kind: (kind == "`null`", kind.startswith("`"), kind))
        return [kind for kind in kinds if not (kind.startswith("list of") and "list" in kinds)]
    if origin is Literal:
        return [f"`{as_typed(each)}`" for each in arguments]
    if origin is dict:
        entry = type_in_words(arguments[1])
        return [f"entries by name (each: {entry})" if entry else "entries by name"]
    if origin in (list, tuple):
        return [_list_of(arguments, fixed_length=origin is tuple and ... not in arguments)]
    return PLAIN_TYPES.get(annotation, [])


def _list_of(items: tuple[Any, ...], fixed_length: bool) -> str:
    kinds = _alternatives(items[0])
    if not kinds or any(kind.startswith(("list", "entries")) for kind in kinds):
        return "list"
    length = f" of {len(items)}" if fixed_length else ""
    if len(kinds) > 1:
        return f"list{length} (each: {joined(kinds, 'or')})"
    noun, _, bounds = kinds[0].partition(" ")
    return f"list{length or ' of'} {noun}s {bounds}".strip()


def _bounds(metadata: Iterable[Any]) -> list[str]:
    """Write the limits among a type's metadata, which may lie within a pydantic Field."""
    found = []
    for each in metadata:
        found += _bounds(getattr(each, "metadata", ()))
        found += [f"{sign} {getattr(each, name):,}" for name, sign in BOUNDS.items() if hasattr(each, name)]
    return found
