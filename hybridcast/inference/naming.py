"""The names that variables are written under, where their own are taken or not allowed."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

# Of a NetCDF variable's name, and of a folder's in a zarr store. A name that is cut leaves room to tell it from others.
MOST_BYTES, CUT_BYTES = 255, 240


def free_names(names: Iterable[str], taken: Collection[str], legal: Callable[[str], str] = str) -> dict[str, str]:
    """Return a new name for each that is `taken` or not `legal`. Underscores are added until it is unlike any other."""
    names = list(names)
    changing = [name for name in names if name in taken or legal(name) != name]
    used = {*taken, *names}
    renamed = {}
    for name in changing:
        new = legal(name)
        while new in used:
            new += "_"
        used.add(new)
        renamed[name] = new
    return renamed


def netcdf_name(name: str) -> str:
    """Return a name that NetCDF takes: a slash would mean a group, and it must start with a letter or a digit."""
    name = re.sub(r"^\W|[/\x00-\x1f\x7f]|\s$", "_", unicodedata.normalize("NFC", name))
    if len(name.encode()) > MOST_BYTES:
        return name.encode()[:CUT_BYTES].decode(errors="ignore").rstrip()
    return name


def zarr_name(name: str) -> str:
    """Return a name that zarr takes, to which a backslash means a group too."""
    return netcdf_name(name.replace("\\", "_"))


def with_true_name(attributes: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Return the attributes of a renamed variable, whose `long_name` starts with its true name."""
    described = str(attributes.get("long_name", name))
    return {**attributes, "long_name": name if described == name else f"{name}: {described}"}
