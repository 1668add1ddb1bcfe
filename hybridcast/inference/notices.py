"""Notices about new data that is stale, or unlike the data of training."""

import logging
import re
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
import torch

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import at_named_sites, listing
from hybridcast.data.categories import labels_of, note_unknown_classes
from hybridcast.data.info import DatasetInfo
from hybridcast.data.scaling import Statistics
from hybridcast.data.screening import Range
from hybridcast.data.store import MAPS, ArrayStore
from hybridcast.data.windows import Windows, WindowSpec
from hybridcast.io.paths import absolute
from hybridcast.tasks.hybrid.task import HybridTask
from hybridcast.tasks.model import Model
from hybridcast.tasks.rivals.fitting import rivals_identify_sites
from hybridcast.tasks.window import WindowTask

log = logging.getLogger(__name__)
# Distances from the training mean, in widths of the training range. A flood may break the record several times over,
# so a single value counts only at the larger distance, while a majority of the values counts at the smaller.
FAR_FOR_MOST, FAR_FOR_ONE = 1.5, 10
# These settings describe a lone site.
SITE_KEYS = ("site_id", "position", "area")
# Units may also change within a record, which shows in its latest steps.
LATEST_STEPS = 8
# If the mean is this many standard deviations from 0, few values lie on the other side of 0.
ONE_SIDED = 1.5
# Evaporation hardly changes its sign within a record, while ERA5 counts it downwards and most others upwards.
EVAPORATION = re.compile(r"pet|pev|e|et[0op]?|.*evap.*", re.IGNORECASE)
# A sign counts as reversed if over the share MOSTLY of the values have the opposite sign, and the size of their mean
# is over the share MIRRORED of the training mean's.
MOSTLY, MIRRORED = 0.9, 0.1


def note_stated_site(settings: DataSettings, trained: DataSettings, given: Collection[str]) -> None:
    """Warn if new files are read with the id, position or area that was given for the site of training."""
    kept = {key: settings.options.get(key) for key in SITE_KEYS if key not in given}
    if isinstance(kept.get("area"), str):  # Each site has its own value of that static.
        del kept["area"]
    words = [f"data.{key}={value}".replace(", ", ",") for key, value in kept.items() if value is not None]
    if words and absolute(settings.path) != trained.path:
        log.warning(f"As in training, these files are read with {' '.join(words)}. For another site, give them anew.")


def seen_state(store: ArrayStore, window: WindowSpec) -> tuple[str, ...]:
    """Return the targets whose past a model reads. Series that are predicted from maps alone have none."""
    return () if store.hides_own_past else window.initial_state(store.index.roles)


def note_stale_inputs(store: ArrayStore, windows: Windows, horizon: int) -> None:
    """Warn of variables that, at a site's latest start, have been missing for a whole history or a whole horizon."""
    index, window, roles = store.index, windows.spec, store.index.roles
    limit = max(1, min(window.past, horizon))
    stale = []
    site_rows = index.site_rows()
    for site, row in _latest_rows(store, windows).items():
        for name in seen_state(store, window) + roles.drivers:
            seen = _last_value(store, name, site_rows[site].start, row)
            if seen is not None and (age := _steps_between(store, seen, row)) >= limit:
                stale.append(f"{name}{at_named_sites([index.sites[site]])} is {_age(store, age, seen)}")
    if stale:
        log.warning(f"The latest inputs are stale: {listing(stale)}.")


def note_early_starts(store: ArrayStore, windows: Windows, horizon: int) -> None:
    """Warn of sites whose last observation, and so whose forecast, lies long before the end of the data."""
    index, roles = store.index, store.index.roles
    starts = _latest_rows(store, windows)
    newest = max(starts.values(), key=lambda row: index.times[row])
    end = int(index.times.argmax())
    # Future forcings may well go on somewhat beyond the horizon.
    if _steps_between(store, newest, end) > horizon + max(horizon, windows.spec.past):
        newest = end
    names = "the maps" if MAPS in store.paired else listing(roles.state + roles.inputs)
    early = [
        f"the last value of {names}{at_named_sites([index.sites[site]])} is {_age(store, age, row)}"
        for site, row in starts.items()
        if (age := _steps_between(store, row, newest)) >= horizon
    ]
    if early:
        log.warning(f"Some forecasts start from stale observations, long before the data ends: {listing(early)}.")


def _latest_rows(store: ArrayStore, windows: Windows) -> dict[int, int]:
    """Return, by site, the row of its latest start, or of its last simulated step."""
    rows = np.sort(windows.spec.output_rows(windows))
    sites = store.index.site_of[rows]
    is_last = np.diff(sites, append=-1) != 0
    return dict(zip(sites[is_last].tolist(), rows[is_last].tolist(), strict=True))


def _last_value(store: ArrayStore, name: str, first: int, last: int) -> int | None:
    """Return the last of these rows that has a value of the variable."""
    values = store.values[:, store.index.roles.varying.index(name)]
    for rows in [np.array([last]), *store.blocks(np.arange(last - 1, first - 1, -1))]:
        held = ~np.isnan(values[rows]).reshape(len(rows), -1).all(axis=1)
        if held.any():
            return int(rows[held.argmax()])
    return None


def _steps_between(store: ArrayStore, earlier: int, later: int) -> int:
    time_axis = store.index.time_axis
    first, last = time_axis.ordinals(store.index.times[[earlier, later]])
    return int((last - first) // time_axis.stride)


def _age(store: ArrayStore, steps: int, row: int) -> str:
    """Describe the age of a row that lies `steps` steps back."""
    time_axis = store.index.time_axis
    return f"{time_axis.span(steps)} old (from {time_axis.format(store.index.times[row])})"


def identifies_sites(task: WindowTask) -> bool:
    """Tell whether a task's forecast depends on a site's id."""
    if task.info.anomalies.tell_sites_apart:
        return True
    if isinstance(task, HybridTask):
        return any(group.identifies or len(group.dates) for group in task.network.groups)
    return rivals_identify_sites(task) or (not task.info.domain.dims and bool(task.settings.data.identify_sites))


def recognise_sites(task: Model, store: ArrayStore) -> None:
    """Take a lone site for a model's only one, whatever its name. Otherwise warn of sites that it never saw."""
    given, trained = store.index.sites, task.info.sites
    if len(given) == len(trained) == 1:
        if given != trained:
            log.info(f"The site {given[0]} is taken for {trained[0]}, the one site that the model was trained on.")
            store.index = replace(store.index, aliases=trained)
        return
    known = set(trained)
    identifying = list(filter(identifies_sites, task.tasks))
    for part in identifying:
        known &= {segment.site for segment in part.info.segments_of("train")}
    if identifying and (unknown := [site for site in given if site not in known]):
        log.warning(
            f"The model tells sites apart by their ids, and was not trained on {listing(unknown)}. They get the "
            f"forecast for an unknown site. The ids that it knows are: {listing(sorted(known)) or 'none'}."
        )


def note_far_values(store: ArrayStore, info: DatasetInfo, names: Collection[str]) -> None:
    """Warn of variables that lie far outside their range in training, as in other units, or have another sign."""
    for stream, paired in info.paired.items():
        note_far_values(store.paired[stream], paired, paired.roles.names)
    found, reversed_signs = [], []
    for name in names:
        statistics = info.file_statistics[name]
        if statistics.classes:
            note_unknown_classes(name, labels_of(name, store.index), statistics.classes, store.index.sites)
        if statistics.span is None:  # It is a category, or was constant in training.
            continue
        centre, width = _training_range(statistics)
        may_reverse = centre and name in store.index.roles.varying and _kept_its_sign(name, statistics)
        if may_reverse and (reversal := _reversed_sign(store, name, centre)):
            reversed_signs.append(reversal)
        if far := dict(_far_sites(store, name, centre, width)):
            furthest = max(far.values(), key=lambda value: abs(value - centre))
            typical = f"{centre:.4g} {info.units(name)}".strip()
            where = at_named_sites(far)
            found.append(f"{name}{where} reaches {furthest:.4g}, where training's values lay around {typical}")
    if found:
        log.warning(f"Values lie far outside the training range: {'; '.join(found)}. Check their units.")
    if reversed_signs:
        log.warning(
            f"Some signs seem reversed: {'; '.join(reversed_signs)}. Providers differ in which way they count a flux, "
            "so check that the files count it as those of training did."
        )


def _kept_its_sign(name: str, statistics: Statistics) -> bool:
    """Tell whether training's values lay on one side of 0. Their range isn't stored, so the mean may decide."""
    clear_of_zero = abs(statistics.mean) > ONE_SIDED * statistics.std
    return bool(statistics.nonnegative or statistics.transform or clear_of_zero or EVAPORATION.fullmatch(name))


def _reversed_sign(store: ArrayStore, name: str, centre: float) -> str | None:
    """Describe the sites at which a variable keeps to the other side of 0 than training's `centre`, if any does."""
    index = store.index
    values = store.values[:, index.roles.varying.index(name)]
    ranges = {}
    for site, rows in zip(index.sites, index.site_rows(), strict=True):
        found, opposite, nonzero = Range(), 0, 0
        for block in (values[each] for each in store.blocks(np.arange(rows.start, rows.stop))):
            found.add(block)
            opposite += int(np.count_nonzero(block * centre < 0))
            nonzero += int(np.count_nonzero(np.abs(block) > 0))
        if opposite > MOSTLY * nonzero and found.total / found.count / centre < -MIRRORED:
            ranges[site] = found
    if not ranges:
        return None
    low, high = min(each.low for each in ranges.values()), max(each.high for each in ranges.values())
    side = "positive" if centre > 0 else "negative"
    return (
        f"{name}{at_named_sites(ranges)} runs from {low:.4g} to {high:.4g} here, and in training was {side}, "
        f"around {centre:.4g}"
    )


def _training_range(statistics: Statistics) -> tuple[float, float]:
    """Return a centre, and a distance from it that no training value exceeded, both in the files' units."""
    top = statistics.mean + (statistics.span or 0) * statistics.std
    transformed = torch.tensor([statistics.mean, top], dtype=torch.float64)
    centre, top = statistics.build_transform().inverse(transformed).tolist()
    return centre, top - centre


def _far_sites(store: ArrayStore, name: str, centre: float, width: float) -> Iterator[tuple[str, float]]:
    """Yield each site at which the variable is far out, with its furthest value."""
    index, roles = store.index, store.index.roles
    for site, rows in enumerate(index.site_rows()):
        if name in roles.statics:
            blocks = iter([index.statics[site, None, roles.statics.index(name)]])
        else:
            values = store.values[:, roles.varying.index(name)]
            blocks = (values[each] for each in store.blocks(np.arange(rows.start, rows.stop)))
        mostly_far = []  # For each step that has values, this says whether most of them are far out.
        furthest = centre
        for block in blocks:
            block = block.reshape(len(block), -1)
            seen = (~np.isnan(block)).sum(axis=1)
            far = (np.abs(block - centre) > FAR_FOR_MOST * width).sum(axis=1)
            mostly_far += (2 * far > seen)[seen > 0].tolist()
            if far.any():
                ends = furthest, float(np.nanmin(block)), float(np.nanmax(block))
                furthest = max(ends, key=lambda value: abs(value - centre))
        lasting = bool(mostly_far) and (np.mean(mostly_far) > 0.5 or all(mostly_far[-LATEST_STEPS:]))
        if lasting or abs(furthest - centre) > FAR_FOR_ONE * width:
            yield index.sites[site], furthest
