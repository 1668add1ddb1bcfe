"""The yearly means and sums of a filled record, with intervals for the uncertainty of the fills."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from hybridcast.core.terminal import console, print_table
from hybridcast.core.time_axis import TimeAxis
from hybridcast.core.units import conversion, rescaling, same_units
from hybridcast.core.writing import refuse_to_replace, write_csv
from hybridcast.data.roles import accumulates, is_discharge, is_rain
from hybridcast.data.scaling import Statistics
from hybridcast.data.store import Index
from hybridcast.inference.notices import EVAPORATION
from hybridcast.tasks.gaps.correlation import Correlation

log = logging.getLogger(__name__)
YEAR, RECORDED = "year", "share_of_year"
# A sum's 90% interval reaches this many standard deviations to either side.
SUM_DEVIATIONS = NormalDist().inv_cdf(0.95)
CARBON_FLUX = re.compile(r"(?<![a-z])(nee|nep|gpp|npp|reco|fc|fco2|respiration|ecosystem exchange)(?![a-z])")
CARBON = re.compile(rf"{CARBON_FLUX.pattern}|(?<![a-z])(co2|carbon)(?![a-z])")
MASS_OF_CO2, CARBON_IN_CO2 = re.compile(r"(?<=g)[ _]?CO2"), 12.011 / 44.009
STATE = re.compile(r"(?<![a-z])(head|gwl|level|stage|depth|ta|tair|temp|temperature|swc|moisture)(?![a-z])")
# A rate is summed in the first of these units that it can be converted to.
TOTALS = ("MJ m-2", "mm", "m3", "mol m-2", "g m-2", "kg", "MJ")
BOUNDS = {"": "", "_lower": "5% bound of the ", "_upper": "95% bound of the "}
MAX_PRINTED = 24


class Summing(NamedTuple):
    """How a variable is summed. A rate is multiplied by `factor` for each second, and an amount for each step."""

    units: str
    factor: float
    is_rate: bool

    @classmethod
    def of(cls, name: str, attributes: Mapping[str, str]) -> "Summing | None":
        """Choose the unit of a variable's sums. A state, such as a temperature or a head, has none."""
        units = attributes.get("units", "")
        words = f"{name} {attributes.get('long_name', '')} {units}".lower()
        # A photon flux has the same unit as one of carbon, so only the name tells them apart.
        plain, of_co2 = MASS_OF_CO2.subn("", units)
        rate = conversion(plain, "g m-2 s-1", 1, "carbon") if units and CARBON.search(words) else None
        # Without a time in its unit, a flux is a step's total, and other carbon is a stock.
        if rate and (not rate.per_step or CARBON_FLUX.search(words)):
            return cls("g C m-2", rate.scale * (CARBON_IN_CO2 if of_co2 else 1), not rate.per_step)
        is_evaporation = EVAPORATION.fullmatch(name) and conversion(units, "mm s-1", 1, "water")
        is_water = is_evaporation or is_rain(name, attributes) or is_discharge(name, attributes)
        if is_water and units and (rate := rescaling(units, "kg m-2 s-1")):
            return cls("mm", rate.scale, True)
        is_speed = re.search("wind|speed|velocity|ustar", words) or same_units(units, "m s-1")
        for total in TOTALS if units and not is_speed else ():
            if rate := rescaling(units, f"{total} s-1"):
                return cls(total, rate.scale, True)
        is_amount = is_water or accumulates(name, attributes) or not (units or STATE.search(words))
        return cls(units, 1.0, False) if is_amount else None


def calendar_years(index: Index) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's year, the seconds of its step, and the seconds of its year."""
    time_axis, yearly = index.time_axis, TimeAxis(index.time_axis.calendar, months=12)
    times, order = np.unique(index.times, return_inverse=True)
    years = yearly.ordinals(times) // 12
    distinct, which = np.unique(years, return_inverse=True)
    year_seconds = (yearly.from_ordinals(12 * distinct + 12) - yearly.from_ordinals(12 * distinct))[which]
    ordinals = time_axis.ordinals(times)
    seconds = time_axis.from_ordinals(ordinals + time_axis.stride) - time_axis.from_ordinals(ordinals)
    return 1970 + years[order], seconds[order], year_seconds[order]


class YearlyTotals:
    """The calendar years of the `chosen` rows of an index, at each site."""

    def __init__(self, index: Index, chosen: np.ndarray, statistics: Mapping[str, Statistics]) -> None:
        years, self.seconds, year_seconds = calendar_years(index)
        self.index, self.years, self.statistics = index, np.unique(years[chosen]), statistics
        rows = np.flatnonzero(chosen)
        edges = np.flatnonzero(np.diff(years[rows]) | np.diff(index.site_of[rows])) + 1
        self.rows = {
            (int(np.searchsorted(self.years, years[own[0]])), int(index.site_of[own[0]])): own
            for own in np.split(rows, edges)
        }
        shares = np.full((len(self.years), len(index.sites)), np.nan)
        for place, own in self.rows.items():
            shares[place] = min(1, self.seconds[own].sum() / year_seconds[own[0]])
        described = {"long_name": "share of the year that the record spans, and that its sums are of", "units": "1"}
        self.dataset = xr.Dataset({RECORDED: ((YEAR, "site"), shares, described)})
        self.dataset[YEAR] = YEAR, self.years.astype(np.int32), {"long_name": "calendar year"}

    def add(self, name: str, values: np.ndarray, sizes: np.ndarray, filled: np.ndarray, errors: Correlation) -> None:
        """Add a target's means and sums, from its (row,) values, their errors' sizes and the mask of its fills."""
        attributes = self.index.attributes[name]
        summing = Summing.of(name, attributes)
        if summing and not summing.units:
            log.warning(
                f"{name} has no unit, so its yearly sum just adds up the steps. If it is a rate, give its unit, as in "
                f"data.units.{name}=mm/day or 'data.units.{name}=umol m-2 s-1'."
            )
        weights = self.seconds if summing is None or summing.is_rate else np.ones(len(values))
        totals, shares = np.full((2, len(self.years), len(self.index.sites)), np.nan)
        sums, floor = np.full((len(BOUNDS), *totals.shape), np.nan), self.statistics[name].lower
        least = np.where(filled, -np.inf if floor is None else floor, values.astype(np.float64))
        for place, own in self.rows.items():
            gaps = np.flatnonzero(np.diff(filled[own], prepend=False, append=False)).reshape(-1, 2)
            if np.isfinite(total := weights[own] @ values[own].astype(np.float64)):
                reach = SUM_DEVIATIONS * errors.variance(weights[own] * sizes[own], gaps) ** 0.5
                # The lower bound counts each fill as at least the variable's least possible value.
                sums[:, *place] = total, max(total - reach, weights[own] @ least[own]), total + reach
                totals[place], shares[place] = weights[own].sum(), filled[own].mean()
        kinds = {"mean": (1 / totals, attributes.get("units", ""))}
        if summing:
            kinds = {"sum": (np.array(summing.factor), summing.units)} | kinds
        for kind, (factor, units) in kinds.items():
            for (suffix, words), each in zip(BOUNDS.items(), sums, strict=True):
                described = {"long_name": f"{words}yearly {kind} of {name}"} | ({"units": units} if units else {})
                self.dataset[f"{name}_{kind}{suffix}"] = (YEAR, "site"), factor * each, described
        described = {"long_name": f"share of the year's values of {name} that are filled", "units": "1"}
        self.dataset[f"{name}_share_filled"] = (YEAR, "site"), shares, described


def yearly_table(filled: xr.Dataset) -> pd.DataFrame:
    """Return a filled record's yearly values, with a row for each site and each of its years."""
    names = [name for name, each in filled.items() if YEAR in each.dims]
    return filled[names].to_dataframe(["site", YEAR]).dropna(subset=RECORDED).reset_index()


def write_yearly(filled: xr.Dataset, output: Path) -> None:
    """Write the yearly values beside the table `output`, with the units of the sums."""
    path, table = yearly_path(output), yearly_table(filled)
    for name in [name for name in table if f"{name}_lower" in table and "units" in filled[name].attrs]:
        table.insert(table.columns.get_loc(f"{name}_upper") + 1, f"{name}_units", filled[name].attrs["units"])
    start = f"site,{YEAR},{RECORDED},".encode()
    refuse_to_replace(path, "table of yearly sums", lambda each: each.read_bytes().startswith(start))
    write_csv([table], path)


def yearly_path(output: Path) -> Path:
    return output.with_name(f"{output.stem}_yearly.csv")


def print_yearly(filled: xr.Dataset, output: Path) -> None:
    """Print the first yearly sums of each target, or its means if it has none."""
    table = yearly_table(filled)
    for target in [name.removesuffix("_share_filled") for name in table if name.endswith("_share_filled")]:
        name, rows = f"{target}_sum" if f"{target}_sum" in table else f"{target}_mean", []
        if (shown := table.dropna(subset=name).head(MAX_PRINTED)).empty:
            continue
        size = (shown[f"{name}_upper"] - shown[name]).max() or shown[name].abs().max() / 100
        decimals = int(np.clip(1 - np.floor(np.log10(size)), 0, 9)) if size > 0 else 0
        for row in shown.to_dict("records"):
            part = f" ({row[RECORDED]:.0%} of it)" if row[RECORDED] < 0.98 else ""
            value, lower, upper = (f"{row[name + suffix]:,.{decimals}f}" for suffix in BOUNDS)
            cells = [value, f"{lower} to {upper}", f"{row[f'{target}_share_filled']:.0%}"]
            rows.append([f"{row['site']} {row[YEAR]}{part}", *cells])
        heading = f"{name} [{filled[name].attrs.get('units', '')}]".removesuffix(" []")
        print_table(["", heading, "90% interval", "filled"], rows, whole=True, numbers=True)
    where = yearly_path(output) if output.suffix == ".csv" else output
    console().print(f"\nAll yearly values are in {where}. Their intervals are those of the filling alone.")
