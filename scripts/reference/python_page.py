"""The page of the public Python names, from their signatures and docstrings."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from itertools import takewhile
from typing import Any

import hybridcast
import hybridcast.physics
import hybridcast.tasks
from hybridcast.api.predictor import TablePredictor
from hybridcast.models import layouts
from scripts.reference.comments import descriptions_of
from scripts.reference.keys import Undescribed
from scripts.reference.markdown import page, paragraph, table

PYTHON = """
This page lists the public Python interface, which later releases keep working. For a guided tour with examples, read
docs/python.md. Anything that is not listed here may change.

In the signatures, `Data` stands for an xarray Dataset, a pandas DataFrame, a path or a list of paths.
"""
# Functions come first, in the order in which one meets them.
FIRST = ("train", "load", "read", "Forecaster", "Predictor", "UserError", "compose", "make_datamodule", "make_task")
# Of these classes, only the listed methods are meant for users. Lightning documents those that they inherit.
CHOSEN_METHODS = {
    hybridcast.Task: ("load_from_checkpoint", "loss", "parameter_groups"),
    hybridcast.DataModule: (),
    hybridcast.physics.Process: (),
}
WIDTH = 88


def python_page() -> str:
    return page("Python reference", PYTHON, *_blocks())


def _blocks() -> Iterator[str]:
    yield "## `hybridcast`"
    for name in sorted(hybridcast.__all__, key=lambda name: (*FIRST, name).index(name)):
        yield from _entry(name, getattr(hybridcast, name))
        if name == "Predictor":
            yield from _entry("TablePredictor", TablePredictor)
    yield from _module(hybridcast.physics)
    for name in hybridcast.physics.__all__:
        yield from _entry(name, getattr(hybridcast.physics, name))
    yield from _module(layouts)
    for name, layout in vars(layouts).items():
        if is_dataclass(layout):
            yield from _entry(name, layout)
    yield from _module(hybridcast.tasks)
    tasks = {name: getattr(hybridcast.tasks, name) for name in hybridcast.tasks.__all__}
    summaries = {name: " ".join(_docstring(task).partition("\n\n")[0].split()) for name, task in tasks.items()}
    yield table(("Class", "What it is"), [(f"`{name}`", summary) for name, summary in summaries.items()])


def _module(module: Any) -> Iterator[str]:
    yield f"## `{module.__name__}`"
    yield from _prose(_docstring(module))


def _entry(name: str, public: Any, level: str = "###") -> Iterator[str]:
    yield f"{level} `{name}`"
    if inspect.isroutine(public):
        yield f"```python\n{_signature(public)}\n```"
    yield from _prose(_docstring(public))
    if inspect.isclass(public):
        yield from _attributes(public)
        for member in CHOSEN_METHODS.get(public, _members(public)):
            if inspect.isroutine(method := getattr(public, member)) or isinstance(method, property):
                yield from _entry(f"{name}.{member}", method, "####")


def _members(kind: type) -> list[str]:
    """Name a class's public members, with those that it inherits from bases of ours that have no entry."""
    bases = takewhile(lambda base: base.__name__ not in hybridcast.__all__, kind.__mro__[1:])
    owners = [kind, *(base for base in bases if base.__module__.startswith("hybridcast."))]
    return list(dict.fromkeys(name for owner in owners for name in vars(owner) if not name.startswith("_")))


def _docstring(public: Any) -> str:
    if not public.__doc__:
        raise Undescribed(f"{getattr(public, 'fget', public)} is public, and has no docstring.")
    return inspect.cleandoc(public.__doc__)


def _attributes(kind: type) -> Iterator[str]:
    """List the attributes that have descriptions. Every field of a dataclass must have one."""
    described, declared = descriptions_of(kind), fields(kind) if is_dataclass(kind) else ()
    if bare := [each.name for each in declared if each.name not in described]:
        raise Undescribed(f"{kind.__name__}.{bare[0]} has no description. Write a `#:` comment on the line above it.")
    if declared:
        parameters = [each.replace(annotation=each.empty) for each in inspect.signature(kind).parameters.values()]
        yield f"```python\n{_call(kind.__name__, str(inspect.Signature(parameters))[1:-1].split(', '))}\n```"
    yield "\n".join(paragraph(f"`{name}`: {text}", "- ") for name, text in described.items())


def _signature(function: Any) -> str:
    """Write a signature with the names of types as its source has them."""
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    definition.args.args = [each for each in definition.args.args if each.arg not in ("self", "cls")]
    arguments = re.split(r", (?=\*|\w+: )", ast.unparse(definition.args))
    return _call(definition.name, [each.replace("=", " = ") for each in arguments], ast.unparse(definition.returns))


def _call(name: str, arguments: list[str], returned: str = "") -> str:
    ending = f" -> {returned}" if returned else ""
    line = f"{name}({', '.join(arguments)}){ending}"
    return (
        line if len(line) <= WIDTH else "\n".join([f"{name}(", *(f"    {each}," for each in arguments), f"){ending}"])
    )


def _prose(docstring: str) -> Iterator[str]:
    """Turn a docstring into paragraphs, and its section `Args:` into a list."""
    for block in docstring.split("\n\n"):
        if block.startswith("Args:\n"):
            entries = re.findall(r"^    (\*?\w+): (.*(?:\n        .*)*)", block, re.MULTILINE)
            yield "\n".join(paragraph(f"`{name}`: {text}", "- ") for name, text in entries)
        else:
            yield paragraph(re.sub(r"^(Returns):", r"**\1:**", block))
