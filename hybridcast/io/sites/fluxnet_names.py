"""Short names for a tower's main variables, which are the same whichever network's columns stand behind them."""

import logging
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from hybridcast.io.sites.records import Record

log = logging.getLogger(__name__)


def _spellings(variable: str) -> tuple[str, ...]:
    """List FLUXNET2015's and AmeriFlux's columns for a variable: the gap-filled ones, and then the top sensor's."""
    return tuple(variable + suffix for suffix in ("_F", "_PI_F", "_PI_F_1_1_1", "", "_PI", "_1_1_1", "_PI_1_1_1"))


# Each name stands for the first of its columns that has a value.
COLUMNS = {
    "nee": ("NEE_VUT_REF", "NEE_CUT_REF", "NEE_PI", "NEE_PI_1_1_1", "FC", "FC_1_1_1"),
    "gpp_nt": ("GPP_NT_VUT_REF", "GPP_NT_CUT_REF"),
    "gpp_dt": ("GPP_DT_VUT_REF", "GPP_DT_CUT_REF"),
    "ta": _spellings("TA"),
    "sw_in": _spellings("SW_IN"),
    "vpd": _spellings("VPD"),
    "ustar": ("USTAR", "USTAR_1_1_1"),
}
STORAGE, HUMIDITY = ("SC", "SC_1_1_1"), _spellings("RH")
# What else a name may be computed from.
INGREDIENTS = {"nee": STORAGE, "vpd": (*COLUMNS["ta"], *HUMIDITY)}
FLAG = "_qc"


def columns_behind(names: Collection[str]) -> list[str]:
    """List the columns that must be read to provide the short names, such as `nee`, that are among `names`."""
    columns = []
    for name in names:
        variable = name.removesuffix(FLAG)
        if variable in COLUMNS:
            columns += [variable, *COLUMNS[variable], *INGREDIENTS.get(variable, ())]
            columns += [f"{column}_QC" for column in COLUMNS[variable] if name != variable]
    return columns


def with_short_names(record: Record, names: Collection[str]) -> Record:
    """Add those of the short names that are wanted, unless the file has such a column itself."""
    series, attrs = dict(record.series), dict(record.attrs)
    for name in names:
        variable = name.removesuffix(FLAG)
        if name in series or variable not in COLUMNS:
            continue
        column = variable if variable in record.series else _first_with_values(record, COLUMNS[variable])
        if column is None:
            if name == "vpd" and (deficit := _vapour_pressure_deficit(record)) is not None:
                series[name], attrs[name] = deficit, {"long_name": "vapour pressure deficit", "units": "hPa"}
        elif name == variable:
            values = _with_storage(record, column) if column.startswith("FC") else record.series[column]
            series[name], attrs[name] = values, record.attrs.get(column, {})
        elif f"{column}_QC" in record.series:
            series[name], attrs[name] = record.series[f"{column}_QC"], record.attrs.get(f"{column}_QC", {})
        elif "_F" not in column and not column.endswith("_REF"):  # Such a column holds nothing but measurements.
            series[name] = np.where(np.isnan(record.series[column]), np.nan, 0.0)
    return replace(record, series=series, attrs=attrs)


def _first_with_values(record: Record, columns: Collection[str]) -> str | None:
    return next((each for each in columns if each in record.series and np.isfinite(record.series[each]).any()), None)


def _with_storage(record: Record, flux: str) -> np.ndarray:
    """Return the net exchange, which is the turbulent flux plus the change of what is stored below the sensor."""
    if storage := _first_with_values(record, STORAGE):
        return record.series[flux] + record.series[storage]
    log.warning(
        f"{record.origin} has neither NEE nor the storage flux SC, so nee is the turbulent flux {flux} alone. That "
        "serves for a short canopy, but not for a forest."
    )
    return record.series[flux]


def _vapour_pressure_deficit(record: Record) -> np.ndarray | None:
    """Compute the vapour pressure deficit in hPa from temperature and relative humidity, with Tetens' formula."""
    temperature, humidity = _first_with_values(record, COLUMNS["ta"]), _first_with_values(record, HUMIDITY)
    if temperature is None or humidity is None:
        return None
    celsius = record.series[temperature]
    saturation = 6.108 * np.exp(17.27 * celsius / (celsius + 237.3))
    return saturation * (1 - record.series[humidity].clip(max=100) / 100)
