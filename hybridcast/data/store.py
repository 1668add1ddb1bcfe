"""A selection of the data, decoded once into one memory-mapped array.

A row is one time step of one site, and each trajectory of maps counts as a site. Rows are in order of site and then
time, and a step that the files lack has no row. Training reads nothing else, so it touches no xarray, dask or HDF5
object.
"""

import hashlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hybridcast.core.cache import Cache
from hybridcast.core.domain import Domain
from hybridcast.core.errors import UserError, listing, total_memory
from hybridcast.core.time_axis import TimeAxis
from hybridcast.core.trajectories import Trajectory
from hybridcast.data.roles import Roles

if TYPE_CHECKING:
    from hybridcast.data.forecasts.store import ForecastStore

VALUES = "values.f32"
INDEX = "index.pt"
MAPS = "maps"  # The name of the stream of maps that series are predicted from.
BLOCK_VALUES = 2**22
# Values that would take more of the memory than this are mapped from a scratch file.
MEMORY_SHARE = 0.25
# Beyond this size a fingerprint starts with a hash of evenly spread time steps, which is all that older runs recorded.
FINGERPRINT_BYTES = 2**28


@dataclass(frozen=True, eq=False)
class Index:
    """Everything about a store but its time-varying values: its variables, sites, times and statics."""

    roles: Roles
    attributes: dict[str, dict[str, str]]
    time_axis: TimeAxis
    domain: Domain
    sites: tuple[str, ...]
    synthetic: bool
    statics: np.ndarray  # (site, static, *space)
    times: np.ndarray  # (row,)
    site_of: np.ndarray  # (row,)
    present: np.ndarray  # (row,): false for a time whose maps hold forcings and no state.
    layout: str = ""  # How the files lay the maps out, as JSON.
    checksum: str = ""  # A hash of all the values.
    aliases: tuple[str, ...] = ()  # The ids that the sites had in a model's training, if they differ.
    site_names: tuple[str, ...] = ()  # The sites' names in words, where the files have them.
    trajectories: tuple[Trajectory, ...] = ()  # One for each of the `sites`, which are their labels.
    # (row,): a scenario's rows start with copies of the last ones of its parent. These are those rows, and else −1.
    originals: np.ndarray | None = None
    ustar_thresholds: dict[str, float] = field(default_factory=dict)  # By site, where the targets have been filtered.
    ustar_loss: float = 0.0  # The share of the first target's values that this has left out.

    def site_name(self, site: str) -> str:
        """Return a site's name in words, which is empty if it has none."""
        return self._names.get(site, "")

    def site_label(self, site: str) -> str:
        """Return a site's id, followed by its name."""
        return f"{site} {self.site_name(site)}".strip()

    @cached_property
    def _names(self) -> dict[str, str]:
        return dict(zip(self.sites, self.site_names, strict=False))

    @property
    def known_as(self) -> tuple[str, ...]:
        """Return the ids under which a model looks the sites up."""
        return self.aliases or (("",) * len(self.sites) if self.has_trajectories else self.sites)

    @property
    def has_trajectories(self) -> bool:
        return len(self.trajectories) > 1

    @property
    def model_sites(self) -> tuple[str, ...]:
        """Return the sites for which a model keeps statistics. All trajectories share one set."""
        return self.known_as[:1] if self.has_trajectories else self.sites

    @cached_property
    def model_site_of(self) -> np.ndarray:
        return np.zeros_like(self.site_of) if self.has_trajectories else self.site_of

    def model_site_rows(self) -> list[slice]:
        return [slice(0, len(self.times))] if self.has_trajectories else self.site_rows()

    def rows_of_site(self, site: str) -> list[slice]:
        """Return the rows of a site, or of the trajectories that have all of a label from other files."""
        if site in self._rows_by_site:
            return [self._rows_by_site[site]]
        return [self._rows_by_site[each.label] for each in self.trajectories if each.matches(site)]

    @cached_property
    def _rows_by_site(self) -> dict[str, slice]:
        return dict(zip(self.sites, self.site_rows(), strict=True))

    @cached_property
    def is_own(self) -> np.ndarray:
        """Mark the rows that are no copies. A window may look back into copies, but they are never predicted."""
        return np.ones(len(self.times), bool) if self.originals is None else self.originals < 0

    def with_copies(self, rows: np.ndarray) -> np.ndarray:
        """Mark the copies of some marked rows too."""
        return rows if self.originals is None else np.where(self.is_own, rows, rows[self.originals])

    @cached_property
    def continues(self) -> np.ndarray:
        """Return whether each row is the step after the row before it, at the same site."""
        steps = np.diff(self.time_axis.ordinals(self.times)) == self.time_axis.stride
        return np.concatenate([[False], steps & (np.diff(self.site_of) == 0)])

    @cached_property
    def distinct_times(self) -> np.ndarray:
        """Return the times that are present at some site, in order."""
        return np.unique(self.times[self.present])

    @cached_property
    def phases(self) -> np.ndarray:
        """Return the (row, 2) times of day and of year, as a batch holds them."""
        return self.time_axis.phases(self.times).astype(np.float32)

    def period(self, rows: np.ndarray | slice = slice(None)) -> str:
        """Name the first and the last time of some rows."""
        return f"{self.time_axis.format(self.times[rows].min())} to {self.time_axis.format(self.times[rows].max())}"

    def which(self, rows: np.ndarray) -> str:
        """Say which sites or trajectories some rows are of, or nothing if they are of all."""
        held = np.unique(self.site_of[rows])
        if len(held) == len(self.sites):
            return ""
        if self.has_trajectories:
            return f"of {listing(self.sites[each] for each in held)}"
        return f"at {len(held):,} of the sites"

    def site_rows(self) -> list[slice]:
        edges = np.searchsorted(self.site_of, np.arange(len(self.sites) + 1))
        return [slice(int(edges[site]), int(edges[site + 1])) for site in range(len(self.sites))]

    def stretches(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the first row, and the row after the last, of each unbroken stretch of the chosen rows."""
        joined = np.concatenate([[False], self.continues[1:] & chosen[1:] & chosen[:-1], [False]])
        return np.flatnonzero(chosen & ~joined[:-1]), np.flatnonzero(chosen & ~joined[1:]) + 1


def scratch_array(shape: tuple[int, ...], cache: Cache, what: str) -> np.ndarray:
    """Make room for float32 values that last no longer than the process. `what` names them in a refusal."""
    if (size := 4 * math.prod(shape)) <= MEMORY_SHARE * total_memory():
        return np.empty(shape, np.float32)
    with cache.scratch_file(size, what) as file:  # The mapping outlives the file's name and handle.
        return np.memmap(file, np.float32, "w+", shape=shape)


@contextmanager
def opening(folder: Path) -> Iterator[None]:
    """Explain a failure to open the cached files in a folder. Clusters purge old files from their disks one by one."""
    try:
        yield
    except (OSError, ValueError, RuntimeError, EOFError) as error:
        raise UserError(
            f"The cached data in {folder} is no longer whole. Delete that folder, and run again."
        ) from error


class ArrayStore:
    """The decoded values in a folder, with the `paired` stores that further streams read, by the streams' names."""

    # Positions in the flattened values that the files lack, and what is taken for them.
    estimated_cells: np.ndarray = np.zeros(0, int)
    estimates: np.ndarray = np.zeros(0, np.float32)
    holds_anomalies = False
    hides_own_past = False  # Whether its series are predicted from the paired maps alone.
    forecasts: "ForecastStore | None" = None  # The archive of `data.forecasts`.

    def __init__(self, folder: Path) -> None:
        # `inspect` uses this module's Index, and should not wait for torch.
        import torch

        from hybridcast.core.serialization import from_plain, load_domain

        self.folder = folder
        stored = torch.load(folder / INDEX, weights_only=True)
        self.index = from_plain(Index, stored | {"domain": load_domain(stored["domain"])})
        self.paired: dict[str, ArrayStore] = {}

    @classmethod
    def in_memory(cls, index: Index, values: np.ndarray, folder: Path) -> "ArrayStore":
        """Make a store of values that are in memory. Its outputs may be kept in `folder`."""
        store = cls.__new__(cls)
        vars(store).update(folder=folder, index=index, paired={}, as_read=values)
        return store

    @property
    def step_size(self) -> int:
        """Count the values that a model is given for one time step."""
        issued = self.forecasts.values[0, 0, 0].size if self.forecasts else 0
        return self.values[0].size + issued + sum(each.step_size for each in self.paired.values())

    def batch_size(self, values: int, length: int) -> int:
        """Return how many windows of `length` steps hold about this number of values. It is 1 at least."""
        return max(1, values // (self.step_size * length))

    @cached_property
    def as_read(self) -> np.ndarray:
        """Map the (row, channel, *space) values of the files, which are in their units and NaN where missing."""
        shape = (len(self.index.times), len(self.index.roles.varying), *self.index.domain.shape)
        return np.asarray(np.memmap(self.folder / VALUES, np.float32, "r", shape=shape))

    @cached_property
    def values(self) -> np.ndarray:
        """Return the values that a model is given, which are those of the files with any estimates."""
        if not len(self.estimated_cells):
            return self.as_read
        values = self.as_read.copy()
        values.put(self.estimated_cells, self.estimates)
        return values

    def with_estimates(self, cells: np.ndarray, estimates: np.ndarray) -> "ArrayStore":
        """Return the same store with these estimates, in place of any that it has."""
        store = ArrayStore.in_memory(self.index, self.as_read, self.folder)
        store.paired, store.estimated_cells, store.estimates = self.paired, cells, estimates
        store.forecasts, store.hides_own_past = self.forecasts, self.hides_own_past
        return store

    def without_forecasts(self) -> "ArrayStore":
        """Return the same store without its archive, so that its batches have the weather that was observed."""
        store = type(self).__new__(type(self))
        vars(store).update(vars(self), forecasts=None)
        return store

    def paired_rows(self, stream: str, rows: np.ndarray) -> np.ndarray:
        """Mark the rows of a paired store that lie at some marked rows' times, and in their trajectories."""
        return rows if self.index.has_trajectories else np.isin(self.paired[stream].index.times, self.index.times[rows])

    def without_estimates(self) -> "ArrayStore":
        return self.with_estimates(ArrayStore.estimated_cells, ArrayStore.estimates)

    def blocks(self, rows: np.ndarray) -> list[np.ndarray]:
        """Cut `rows` into blocks whose values are small enough to hold in memory."""
        size = max(1, BLOCK_VALUES // self.values[0].size)
        return [rows[start : start + size] for start in range(0, len(rows), size)]

    def fingerprint(self) -> str:
        """Return a hash of all the decoded data, so a copy of the files has the same one."""
        large = [each for each in (self, *self.paired.values()) if each.values.nbytes > FINGERPRINT_BYTES]
        return "-".join([self._sample_hash(), *(each.index.checksum for each in large)])

    def _sample_hash(self) -> str:
        index, values = self.index, self.as_read
        stride = math.ceil(values.nbytes / FINGERPRINT_BYTES) or 1
        digest = hashlib.sha256(repr((index.roles.names, index.sites, values.shape)).encode())
        for part in (index.times, index.site_of, index.statics):
            digest.update(part.tobytes())
        for each in self.paired.values():
            digest.update(each._sample_hash().encode())
        if self.forecasts:
            digest.update(self.forecasts.runs.checksum.encode())
        for rows in self.blocks(np.arange(0, len(values), stride)):
            digest.update(values[rows].tobytes())
        return digest.hexdigest()[:32]

    def __getstate__(self) -> dict[str, Any]:
        """Leave the values out, so that a loader's worker maps the file anew and is not sent a copy."""
        return {name: value for name, value in vars(self).items() if name not in ("as_read", "values")}
