"""Choosing the further predictors of post-processing, which must be no observations of the time that is forecast."""

import logging
from collections.abc import Sequence

import xarray as xr

from hybridcast.core.forecast_settings import ForecastSettings
from hybridcast.core.terminal import pasteable
from hybridcast.data.forecasts.source import UNMARKED
from hybridcast.io.forecasts.parts import ISSUE, SITE

log = logging.getLogger(__name__)


def without_likely_observations(
    archive: xr.Dataset, further: list[str], targets: Sequence[str], settings: ForecastSettings
) -> list[str]:
    """Return the `further` variables that are predictors by default, and warn of any that may be observations.

    The doubtful ones are left out if the rows are dated by valid time and the targets' forecasts are marked as
    forecasts.
    """
    unmarked = archive.attrs.get(UNMARKED, ())
    doubtful = [name for name in further if name in unmarked and not _is_static(archive[name])]
    if not doubtful:
        return further
    others = [name for name in further if name not in doubtful]
    doubt = f"Nothing tells these from the observations in their file: {', '.join(doubtful)}."
    if settings.dated_by == "issue" or any(name in unmarked for name in targets):
        log.warning(
            f"{doubt} They serve as predictors, which flatters the scores if one was observed after the issue. To "
            f"leave them out, add {_as_key(others)}."
        )
        return further
    log.warning(f"{doubt} They are left out. If they are forecasts, add {_as_key(further)}.")
    return others


def _is_static(variable: xr.DataArray) -> bool:
    """Tell whether a variable is constant in time at most sites, as an elevation is."""
    if SITE not in variable.dims:
        return False
    values = variable.compute()
    return bool((values.max(ISSUE) > values.min(ISSUE)).sum() < (values.count(ISSUE) > 1).sum() / 2)


def _as_key(names: Sequence[str]) -> str:
    return pasteable(f"data.forecasts.predictors=[{','.join(map(_quoted, names))}]")


def _quoted(name: str) -> str:
    return name if name.replace(".", "_").isidentifier() else f'"{name}"'
