"""Reading the interface of the installed hybridcast, as the release's was read."""

import inspect

from tests.running import refusal

ABSENT = "absent-file"


def refusal_of(line, overrides):
    """Run a command with these overrides on a file that doesn't exist, and return its message."""
    key = "data.path" if line.startswith(("train", "inspect")) else "checkpoint"
    return refusal(line, *overrides, f"{key}={ABSENT}")


def flattened(config, prefix=""):
    """Map the dotted keys of a nested config to their values."""
    values = {}
    for key, value in config.items():
        if isinstance(value, dict) and value:
            values |= flattened(value, f"{prefix}{key}.")
        else:
            values[f"{prefix}{key}"] = value
    return values


def parameters(function):
    """List the name, kind and default of each argument of a function or class."""
    return [
        {
            "name": each.name,
            "keyword_only": each.kind is each.KEYWORD_ONLY,
            "default": None if each.default is each.empty else repr(each.default),
        }
        for each in inspect.signature(function).parameters.values()
    ]
