"""The values of `data.grid`, which is the grid that a run's maps are regridded to, and of `data.regrid`."""

import math
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

SIZE = re.compile(r"(\d*\.?\d+) ?(deg(rees?)?|°)?")
FACTOR = re.compile(r"(\d+)x|x(\d+)")
METHODS = ("bilinear", "conservative", "nearest", "commonest", "sum", "none")


def _checked_grid(value: Any) -> Any:
    if isinstance(value, str) and (size := SIZE.fullmatch(value)):
        value = float(size[1])
    if value is None or isinstance(value, str | Path):
        return None if value is None else str(value)
    sizes = value if isinstance(value, list | tuple) else [value, value]
    try:
        numbers = [float(each) for each in sizes if not isinstance(each, bool)]
    except (TypeError, ValueError):
        numbers = []
    if len(numbers) != 2 or not all(0 < each < math.inf for each in numbers):
        raise ValueError(
            "give a size in degrees, [latitude,longitude] sizes, a factor such as 2x, a variable or a file"
        )
    return numbers if sizes is value else numbers[0]


def _checked_method(value: Any) -> Any:
    if value is not False and value not in METHODS:
        raise ValueError(f"give one of the methods {', '.join(METHODS)}. A size of cell or a file goes in data.grid")
    return value or "none"


GridSetting = Annotated[float | list[float] | str | None, BeforeValidator(_checked_grid)]
MethodSetting = Annotated[
    Literal["bilinear", "conservative", "nearest", "commonest", "sum", "none"], BeforeValidator(_checked_method)
]


def cell_sizes(setting: GridSetting) -> tuple[float, float] | None:
    """Return the sizes along y and x that the setting gives, if it gives any."""
    if isinstance(setting, list):
        return setting[0], setting[1]
    return (setting, setting) if isinstance(setting, float) else None


def factor_of(setting: GridSetting) -> int | None:
    """Return the factor of a setting such as `3x`."""
    factor = FACTOR.fullmatch(setting) if isinstance(setting, str) else None
    return int(factor[1] or factor[2]) if factor else None


def grid_file(setting: GridSetting) -> str | None:
    """Return the absolute path of the file or store that the setting names. A variable's name has no suffix."""
    if not isinstance(setting, str) or not (path := Path(setting).expanduser()).suffix or not path.exists():
        return None
    return str(path.absolute())


def as_written(setting: GridSetting) -> str:
    """Write the setting as it is given on the command line."""
    if isinstance(setting, list):
        return f"[{setting[0]:g},{setting[1]:g}]"
    return f"{setting:g}" if isinstance(setting, float) else str(setting)
