"""Decoding a tidy archive of forecasts onto the sites or grid, the steps and the units of a store."""

import hashlib
import logging
import math
import os
from collections.abc import Mapping
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import xarray as xr

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.domain import Grid
from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.core.serialization import to_plain
from hybridcast.core.terminal import progress_bar
from hybridcast.core.time_axis import DAY, to_seconds
from hybridcast.core.units import Conversion, conversion
from hybridcast.data.base import in_order
from hybridcast.data.cell_methods import is_amount, known_method
from hybridcast.data.decoding import ATTRIBUTES
from hybridcast.data.forecasts.leads import LeadResampler, lattice_of
from hybridcast.data.forecasts.predictors import without_likely_observations
from hybridcast.data.forecasts.store import Runs
from hybridcast.data.roles import SOURCE_NAME, available, is_rain
from hybridcast.data.store import BLOCK_VALUES, INDEX, VALUES, Index
from hybridcast.data.totals import RAN_ON
from hybridcast.io.forecasts.archive import UNNAMED_SITE
from hybridcast.io.forecasts.pairing import SPREAD_OF
from hybridcast.io.sites.attributes import matched_sites

log = logging.getLogger(__name__)
Attributes = Mapping[str, Mapping[str, str]]


def write_forecasts(
    archive: xr.Dataset, index: Index, data: DataSettings, trained: Attributes | None, folder: Path
) -> None:
    """Write what a `ForecastStore` opens, in the index's units.

    `trained` is None in training. Later it has the attributes of the variables that the model post-processes, if any.
    """
    archive = _in_period(_at_places(_used_variables(archive, index, data, trained), index), index)
    issued, _ = to_seconds(archive["issue_time"].to_numpy())
    resampler = LeadResampler(index, data, issued, archive["lead"].to_numpy() // np.timedelta64(1, "s"))
    variables = {str(name): _by_member(variable, index) for name, variable in archive.items()}
    members = {name: variable.sizes["member"] for name, variable in variables.items()}
    shape = len(index.sites), len(issued), resampler.count, sum(members.values()), *index.domain.shape
    data.open_cache().require(4 * math.prod(shape), "The decoded forecasts")
    folder.mkdir(parents=True, exist_ok=True)
    values = np.memmap(folder / VALUES, np.float32, "w+", shape=shape)
    held, digest = np.zeros((*shape[:3], len(members)), bool), hashlib.sha256(issued.tobytes())
    attributes, channel = {}, 0
    for position, (name, variable) in enumerate(variables.items()):
        wanted = {**index.attributes, **(trained or {})}.get(name, {}).get("units", "")
        change = _conversion(name, variable.attrs, wanted, index.time_axis.duration)
        own = {key: str(variable.attrs[key]) for key in (*ATTRIBUTES, SPREAD_OF, RAN_ON) if key in variable.attrs}
        attributes[name] = own | ({"units": wanted} if wanted else {})
        with progress_bar() as bar:
            for runs, some in bar.track(_blocks(variable), description=f"Reading the forecasts of {name}"):
                block = _on_steps(name, variable.isel(issue_time=runs, member=some), runs, resampler)
                block = block * change.scale + change.offset
                if name in index.roles.forcings and is_rain(name, variable.attrs):
                    block = block.clip(min=0)  # Learned weather models forecast a little less than none.
                span = slice(runs[0], runs[-1] + 1)
                values[:, span, :, channel + some[0] : channel + some[-1] + 1] = block
                held[:, span, :, position] |= ~np.isnan(block).reshape(*block.shape[:3], -1).all(axis=3)
                digest.update(block.tobytes())
        channel += members[name]
    values.flush()
    dated = index.time_axis.duration >= DAY and not lattice_of(index, data).lead
    with (folder / INDEX).open("wb") as file:
        torch.save(to_plain(Runs(members, attributes, issued, resampler.first, held, dated, digest.hexdigest())), file)
        file.flush()
        os.fsync(file.fileno())
    if empty := [name for position, name in enumerate(members) if not held[..., position].any()]:
        log.warning(
            f"data.forecasts has no value of {listing(empty)} at the run's steps of {index.time_axis.span()}. A step "
            "needs the instant at its time, all the leads of a sum, or most of those of a mean."
        )


def _used_variables(archive: xr.Dataset, index: Index, data: DataSettings, trained: Attributes | None) -> xr.Dataset:
    """Keep the forecasts of forcings and, for post-processing, those of the targets and the further predictors."""
    assert data.forecasts is not None
    roles, names, settings = index.roles, available(archive), data.forecasts
    if others := [name for name in settings.known if name not in roles.forcings]:
        raise UserError(f"data.forecasts.known names {others[0]}, which is not among data.forcings.")
    if trained:
        return _as_trained(archive, trained, roles.targets)
    targets = [name for name in roles.targets if name in archive and trained is None]
    forcings = [name for name in roles.forcings if name in archive and name not in settings.known]
    if not targets and not forcings:
        wanted = roles.forcings + roles.targets if trained is None else roles.forcings
        if not wanted:
            raise UserError(
                "This model has no forcings, and was not trained to post-process. Leave data.forecasts out."
            )
        raise UserError(
            f"data.forecasts holds {listing(names)}, and none of {listing(wanted)}. Say what it forecasts, as in "
            f"data.forecasts.names.{wanted[0]}={names[0]}."
        )
    if not targets:
        return archive[forcings]
    spreads = [str(name) for name in archive if archive[name].attrs.get(SPREAD_OF) in targets]
    predictors = settings.predictors
    if predictors is None:
        further = [str(name) for name in archive if name not in (*targets, *forcings, *spreads, *settings.known)]
        predictors = without_likely_observations(archive, further, targets, settings)
    if lacking := [name for name in predictors if name not in archive]:
        raise UserError(
            f"data.forecasts.predictors names {lacking[0]}, which it lacks. {did_you_mean(lacking[0], names)}"
        )
    used = dict.fromkeys([*targets, *forcings, *spreads, *predictors])
    return archive[[name for name in used if name not in settings.known]]


def _as_trained(archive: xr.Dataset, trained: Attributes, targets: tuple[str, ...]) -> xr.Dataset:
    """Return the variables that a model post-processes. A further predictor that the archive lacks is blank."""
    names = available(archive)
    raw = [name for name in trained if name in targets]
    if lacking := [name for name in raw if name not in archive]:
        raise UserError(
            f"The model post-processes {lacking[0]}, and data.forecasts holds {listing(names)}. Say which it is, "
            f"as in data.forecasts.names.{lacking[0]}={names[0]}."
        )
    like = archive[raw[0]].isel(member=0, drop=True, missing_dims="ignore")
    blanks = {name: xr.full_like(like, np.nan).drop_attrs(deep=False) for name in trained if name not in archive}
    return archive.assign(blanks)[list(trained)]


def _at_places(archive: xr.Dataset, index: Index) -> xr.Dataset:
    """Return the archive at the index's sites, or in its cells. Maps get a `site` dimension of length 1."""
    if ("site" in archive.dims) == bool(index.domain.dims):
        raise UserError(f"data.path holds {index.domain.noun}, and data.forecasts doesn't. Give both in one form.")
    if index.domain.dims:
        if not index.domain.matches(grid := Grid.of(archive)):
            raise UserError(f"data.forecasts has {grid}, and data.path has {index.domain}. Give both the same places.")
        return archive.expand_dims("site")
    ids = pd.Series(archive["site"].to_numpy(), dtype="string")
    matched = matched_sites(ids, index.sites)
    sites = ids.where(matched.isna() | matched.duplicated(keep=False), matched).tolist()
    if len(sites) == len(index.sites) == 1:
        if sites[0] != index.sites[0] and UNNAMED_SITE not in archive.attrs:
            log.warning(f"The forecasts for {sites[0]} are taken for those of {index.sites[0]}, the one observed site.")
        return archive
    lacking = [site for site in index.sites if site not in sites]
    if len(lacking) == len(index.sites):
        raise UserError(
            f"data.forecasts has the sites {listing(sites)}, and data.path has {listing(index.sites)}. Give them the "
            "same ids."
        )
    if lacking:
        log.warning(f"data.forecasts lacks the sites {listing(lacking)}.")
    return archive.assign_coords(site=sites).reindex(site=list(index.sites))


def _in_period(archive: xr.Dataset, index: Index) -> xr.Dataset:
    """Leave out the runs of maps that lie far from the index's times, so that one forecast reads few of them."""
    issued, calendar = to_seconds(archive["issue_time"].to_numpy())
    if calendar != index.time_axis.calendar:
        raise UserError(f"data.forecasts has the {calendar} calendar, and data.path the {index.time_axis.calendar}.")
    reach = archive["lead"].to_numpy().max() // np.timedelta64(1, "s") + index.time_axis.duration
    near = np.flatnonzero((issued >= index.times.min() - reach) & (issued <= index.times.max() + reach))
    return archive.isel(issue_time=near if len(near) else [-1]) if index.domain.dims else archive


def _by_member(variable: xr.DataArray, index: Index) -> xr.DataArray:
    """Return a variable on (lead, issue_time, site, member, *space), without the members that only others have."""
    if "member" not in variable.dims:
        variable = variable.expand_dims("member")
    elif not index.domain.dims and variable.notnull().any():
        variable = variable.dropna("member", how="all")
    attributes = dict(variable.attrs)
    if not known_method(
        str(variable.name), attributes, index.time_axis
    ):  # The run's name may say more than the file's.
        attributes.pop(SOURCE_NAME, None)
    variable = variable.drop_attrs(deep=False).assign_attrs(attributes)
    return variable.transpose("lead", "issue_time", "site", "member", *index.domain.dims)


def _blocks(variable: xr.DataArray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Cut a variable's runs and members into blocks that fit in memory."""
    runs, members = variable.sizes["issue_time"], variable.sizes["member"]
    fitting = max(1, BLOCK_VALUES // (variable.size // (runs * members)))
    return list(product(in_order(runs, max(1, fitting // members)), in_order(members, fitting)))


def _on_steps(name: str, variable: xr.DataArray, runs: np.ndarray, resampler: LeadResampler) -> np.ndarray:
    """Return the (site, run, step, member, *space) values of some runs. Each run is resampled by itself."""
    values = variable.compute(scheduler="synchronous").to_numpy()
    values = np.where(np.isinf(values), np.nan, values)
    has_lead = ~np.isnan(values).reshape(*values.shape[:2], -1).all(axis=2).T
    kinds, kind_of = np.unique(np.column_stack([resampler.phases[runs], has_lead]), axis=0, return_inverse=True)
    steps = np.full((resampler.count, *values.shape[1:]), np.nan, np.float32)
    for kind in range(len(kinds)):
        alike = np.flatnonzero(kind_of.ravel() == kind)
        if len(rows := np.flatnonzero(has_lead[alike[0]])):
            steps[:, alike] = resampler.plan(name, variable.attrs, runs[alike[0]], rows).apply(values[:, alike])
    return steps.swapaxes(0, 2)


def _conversion(name: str, attributes: Mapping[str, str], wanted: str, seconds: int) -> Conversion:
    """Return the conversion of values at steps of so many seconds. Totals and rates convert into each other."""
    given = str(attributes.get("units", ""))
    if not given or not wanted:
        return Conversion()
    substance = "water" if is_rain(name, attributes) or is_amount(name, attributes) else None
    change = conversion(given, wanted, seconds, substance)
    if change is None and (back := conversion(wanted, given, seconds, substance)):
        change = Conversion(1 / back.scale)
    if change is None:
        raise UserError(f"{name} is in {given} in data.forecasts, and in {wanted} in the run. Convert one of them.")
    if change.changes_values:
        log.info(f"The forecasts of {name} are converted from {given} to {wanted}.")
    return change
