"""Helpers for the readers of `data.path`, for the case that one of its files is also an archive of forecasts."""

from collections.abc import Collection, Iterable
from functools import lru_cache
from pathlib import Path

from hybridcast.core.errors import UserError, listing
from hybridcast.core.forecast_settings import ForecastSettings
from hybridcast.core.terminal import pasteable
from hybridcast.io import containers
from hybridcast.io.paths import find_files, is_url
from hybridcast.io.tables import reader


def is_among(file: str, paths: Iterable[str]) -> bool:
    """Tell whether some paths name this file, or a folder or ZIP that holds it."""
    try:
        files = find_files(list(paths), (*reader.SUFFIXES, *containers.SUFFIXES))
    except UserError:
        return False
    own = _resolved(file)
    return any(own == each or own.startswith(f"{each}/") for each in map(_resolved, files))


@lru_cache(maxsize=2**14)
def _resolved(file: str) -> str:
    return file if is_url(file) else Path(file).resolve().as_posix()


def holds_the_forecasts(file: str, variables: Collection[str], settings: ForecastSettings) -> bool:
    """Tell whether the keys of `data.forecasts` describe a file, because it is the archive or has its variables."""
    named = {other for name, others in settings.names.items() for other in others if other != name}
    return not named.isdisjoint(variables) or is_among(file, settings.path)


def advice(file: str, forecasts: Collection[str], observed: Collection[str], has_key: bool) -> str:
    """Return a message that says that a file in `data.path` is an archive of forecasts, and which key to add."""
    fault = f"{file} is an archive of forecasts, with values of {listing(forecasts)} for each lead."
    if has_key:
        return f"{fault} They come through data.forecasts. Name observed variables in data.targets and data.forcings."
    key = pasteable(f"data.forecasts={file}")
    if observed:
        remedy = f"To use them, add {key}, and name the observed variables, such as {min(observed)}, in data.targets."
    else:
        remedy = f"Give it as {key}, with the observations in data.path."
    return f"{fault} {remedy} `{pasteable('hybridcast', 'inspect', f'data.path={file}')}` prints a whole command."
