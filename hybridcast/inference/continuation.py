"""Going on from a hybrid model's saved states, and saving them anew."""

import logging
import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from hybridcast.core.errors import UserError, at_named_sites, listing
from hybridcast.core.writing import refuse_to_replace
from hybridcast.data.records import Records, SavedStores
from hybridcast.data.store import ArrayStore, Index
from hybridcast.data.windows import Simulation, Windows
from hybridcast.inference.state_file import StateFile, holds_states
from hybridcast.tasks.hybrid.task import HybridTask
from hybridcast.tasks.model import Model

log = logging.getLogger(__name__)
File = str | os.PathLike[str] | None


class FreshStart:
    """A prediction that neither reads nor writes saved states."""

    saved: SavedStores | None = None

    def with_saved_steps(self, store: ArrayStore) -> ArrayStore:
        return store

    def new_windows(self, index: Index, windows: Windows) -> Windows:
        return windows

    def take_states(self, store: ArrayStore, windows: Windows) -> None:
        """Work out the states with which the predictions of these windows end."""

    def save_states(self) -> None:
        """Write those states, once the prediction has been put to use."""


class Continuation(FreshStart):
    """A prediction that goes on from the file `states`, or ends by writing the file `save_states`, or both."""

    def __init__(self, model: Model, states: File, save_states: File) -> None:
        if not isinstance(model, HybridTask):
            raise UserError(
                f"{'states' if states else 'save_states'}= is for a single hybrid model. Leave it out, and give this "
                "model the data of its whole history."
            )
        if model.info.forecasts:
            raise UserError("States are kept for a hybrid that weather drives, and this one post-processes.")
        self.task, self.source = model, states
        self.file = StateFile.read(Path(states).expanduser(), model) if states else None
        self.output = Path(save_states).expanduser() if save_states else None
        if self.output and self.output.suffix != ".nc":
            raise UserError(f"save_states={save_states} must end in .nc.")
        if self.output:
            refuse_to_replace(self.output, "file of states", holds_states)
        window, spans = model.info.window, model.spans
        # A saved record starts with steps that only the networks see. The stores are saved at the end of those steps,
        # and the remaining steps are run again.
        self.rerun_steps = spans.memory + spans.lookback
        self.seen_steps = max(1, spans.warmup, window.past - self.rerun_steps)

    def with_saved_steps(self, store: ArrayStore) -> ArrayStore:
        """Put each site's saved steps before the new ones. Where both have a value, the new one counts."""
        if (file := self.file) is None:
            return store
        index, self.positions = store.index, self._positions(file, store.index)
        records = [self._joined(file, store, site) for site in range(len(index.sites))]
        times, values = (np.concatenate(each) for each in zip(*records, strict=True))
        site_of = np.repeat(np.arange(len(records)), [len(each) for each, _ in records])
        if self.task.has_states:
            self.saved = SavedStores(self.seen_steps, file.stores[self.positions], file.noise_keys[self.positions])
        index = replace(index, times=times, site_of=site_of, present=np.ones(len(times), bool))
        return ArrayStore.in_memory(index, values, store.folder)

    def _positions(self, file: StateFile, index: Index) -> list[int]:
        """Find the data's sites among the file's. For a model of one site, a lone site matches whatever its name."""
        if len(index.sites) == len(file.sites) == len(self.task.info.sites) == 1:
            return [0]
        if unknown := [site for site in index.sites if site not in file.sites]:
            raise UserError(
                f"states={self.source} holds the states of {listing(file.sites)}, and none of {listing(unknown)}. "
                "Choose data.sites, or save the states anew from the whole record of all sites."
            )
        if self.output and (absent := [site for site in file.sites if site not in index.sites]):
            log.warning(f"The data lacks {listing(absent)}, whose states are therefore not saved again.")
        return [file.sites.index(site) for site in index.sites]

    def _joined(self, file: StateFile, store: ArrayStore, site: int) -> tuple[np.ndarray, np.ndarray]:
        """Return one site's times and (step, variable) values, from the first saved step on."""
        index, axis, held = store.index, store.index.time_axis, file.site_of == self.positions[site]
        old_times, old = file.times[held], file.values[held]
        rows = np.flatnonzero((index.site_of == site) & (index.times >= old_times[0]))
        times, where = np.union1d(old_times, index.times[rows]), at_named_sites([index.sites[site]])
        if len(breaks := np.flatnonzero(np.diff(axis.ordinals(times)) != axis.stride)):
            before, after = map(axis.format, times[breaks[0] : breaks[0] + 2])
            raise UserError(
                f"states={self.source} runs to {axis.format(old_times[-1])}{where}, and with the data there is a gap "
                f"between {before} and {after}. States can't cross it. Give every step of {axis.span()} since then."
            )
        values = np.full((len(times), old.shape[1]), np.nan, np.float32)
        values[np.searchsorted(times, index.times[rows])] = store.as_read[rows]
        values[: len(old)] = np.where(np.isnan(values[: len(old)]), old, values[: len(old)])
        settled = np.s_[: self.seen_steps, len(index.roles.targets) :]
        if self.task.has_states and not np.allclose(values[settled], old[settled], rtol=1e-4, atol=0, equal_nan=True):
            log.warning(
                f"The data{where} differs from what the saved stores have seen by "
                f"{axis.format(old_times[self.seen_steps - 1])}. For them to follow it, run the whole record again."
            )
        return times, values

    def new_windows(self, index: Index, windows: Windows) -> Windows:
        """Keep a simulation's steps after the saved ones, or the forecasts from the last saved start on."""
        if self.file is None:
            return windows
        earliest, last = self._saved_ends(index)[index.site_of[windows.first]], self.file.last_time[self.positions]
        if windows.spec.horizon:
            kept = windows[windows.begin >= earliest]
        else:
            kept = replace(windows, begin=np.maximum(windows.begin, earliest))[windows.end > earliest]
        reached = f"states={self.source} has come as far as {index.time_axis.format(last.max())}"
        if not len(kept):
            raise UserError(f"{reached}, and nothing is left to predict from there. Give later data, or later starts=.")
        if len(behind := np.setdiff1d(index.site_of[windows.first], index.site_of[kept.first])):
            log.warning(f"{reached}, which leaves nothing to predict for {listing(index.sites[k] for k in behind)}.")
        return kept

    def _saved_ends(self, index: Index) -> np.ndarray:
        """Return the row after each site's last saved one, or 0 if nothing is saved."""
        end = np.zeros(len(index.sites), int)
        if self.file:
            rows = np.flatnonzero(index.times <= self.file.last_time[self.positions][index.site_of])
            np.maximum.at(end, index.site_of[rows], rows + 1)
        return end

    def take_states(self, store: ArrayStore, windows: Windows) -> None:
        if self.output is None:
            return
        index = store.index
        first, end = self._records(index, windows)
        sites, spare = index.site_of[first], end - first - self.seen_steps - self.rerun_steps
        if (spare < 0).any():
            raise UserError(
                f"save_states needs {self.seen_steps + self.rerun_steps} steps of {index.time_axis.span()} without a "
                f"gap, and the data has fewer{at_named_sites(index.sites[k] for k in sites[spare < 0])}. Give more."
            )
        if not self.task.has_states:  # A simulation is then cut into windows, of which the last must stay whole.
            spare = np.minimum(spare, end - first - self.task.info.window.history).clip(min=0)
        kept = first + spare - spare % self.task.network.window_stride  # The networks' windows stay where they were.
        at = kept + self.seen_steps - 1
        whole = Windows(Simulation(0, int((end - first).max())), first, first, end)
        stores, noise_keys = self.task.stores_at(Records(store, whole, self.saved), at)
        rows = np.concatenate([np.arange(*bounds) for bounds in zip(kept, end, strict=True)])
        self.final = StateFile(
            sites=[index.sites[site] for site in sites],
            last_time=index.times[end - 1],
            stores_time=index.times[at],
            stores=stores,
            noise_keys=noise_keys,
            site_of=np.searchsorted(sites, index.site_of[rows]),
            times=index.times[rows],
            values=store.as_read[rows],
        )

    def _records(self, index: Index, windows: Windows) -> tuple[np.ndarray, np.ndarray]:
        """Return the first row of each site's latest record, and the row after the last that its states have seen."""
        # A site with nothing new keeps its end.
        end, rows = self._saved_ends(index), windows.spec.output_rows(windows)
        np.maximum.at(end, index.site_of[rows], rows + 1)
        starts, _ = index.stretches(index.present)
        return starts[np.searchsorted(starts, end[end > 0]) - 1], end[end > 0]

    def save_states(self) -> None:
        if self.output:
            self.final.write(self.output, self.task)
            last = self.task.info.time_axis.format(self.final.last_time.max())
            log.info(f"Saved the states up to {last} in {self.output}.")
