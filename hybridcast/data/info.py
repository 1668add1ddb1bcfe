"""All that a model and its checkpoint know of their data."""

import json
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import xarray as xr

from hybridcast.core.data_settings import Coarsening, DataSettings
from hybridcast.core.domain import Domain, Grid
from hybridcast.core.time_axis import DAY, WEEK, TimeAxis
from hybridcast.core.trajectories import may_be_same
from hybridcast.core.units import same_units
from hybridcast.data.anomalies import Anomalies, check_anomalies, with_anomalies
from hybridcast.data.applicability import Applicability
from hybridcast.data.autocorrelation import fit_autocorrelation
from hybridcast.data.conditions import fit_applicability
from hybridcast.data.event_levels import fit_event_levels
from hybridcast.data.forecasts.splits import archive_period
from hybridcast.data.forecasts.variables import ForecastVariable, describe_forecasts
from hybridcast.data.gaps.artificial import artificial_gaps
from hybridcast.data.gaps.window import GapFilling
from hybridcast.data.point_transfer import completed
from hybridcast.data.product_filling import ProductFilling, products_of
from hybridcast.data.roles import MEAN_OF, UNIFORM, Roles
from hybridcast.data.scaling import Scaler, Statistics
from hybridcast.data.splits import Segment, assign_splits, rows_of
from hybridcast.data.statistics import Climatology, fit_statistics, site_spreads
from hybridcast.data.store import MAPS, ArrayStore
from hybridcast.data.training_fits import TrainingFits
from hybridcast.data.windows import WindowSpec


def _statistics(store: ArrayStore, training: np.ndarray, data: DataSettings) -> dict[str, Statistics]:
    fit = partial(fit_statistics, store, training, data)
    return TrainingFits(store, training, data).get("statistics", dict[str, Statistics], fit)


@dataclass(frozen=True, eq=False)
class DatasetInfo:
    """The variables, time axis, domain, splits and training statistics of a run's data."""

    roles: Roles
    attributes: dict[str, dict[str, str]]
    time_axis: TimeAxis
    window: WindowSpec
    domain: Domain
    sites: tuple[str, ...]
    synthetic: bool
    segments: tuple[Segment, ...]
    statistics: dict[str, Statistics]
    site_spreads: np.ndarray
    climatology: Climatology
    cycles: tuple[bool, bool]  # Whether the model is told the time of day, and of year.
    paired: dict[str, "DatasetInfo"] = field(default_factory=dict)  # Each paired store's info, by stream.
    layout: str = ""  # How the files lay the maps out, as JSON.
    statics: np.ndarray | None = None  # (static, y, x): kept for downscaling and emulation, whose new data has none.
    event_levels: dict[str, np.ndarray] = field(default_factory=dict)  # (site, target), by a threshold's label.
    filling: ProductFilling | None = None  # It is there if the drivers are of several forcing products.
    forecasts: dict[str, ForecastVariable] = field(default_factory=dict)  # The archive's, if it is post-processed.
    # The `statistics`, `site_spreads` and `climatology` of these variables are those of their anomalies.
    anomalies: Anomalies = field(default_factory=Anomalies)
    autocorrelation: np.ndarray | None = None  # (site + 1, lead, target, *space): that of the targets' anomalies.
    applicability: Applicability | None = None  # A model of sites knows what conditions its training covered.

    @classmethod
    def of(cls, store: ArrayStore, data: DataSettings, segments: tuple[Segment, ...] = ()) -> "DatasetInfo":
        """Describe the store. Without `segments`, it is split as the settings say."""
        index, store = store.index, store.without_estimates()
        if data.gaps:
            segments = segments or artificial_gaps(index, ~np.isnan(store.values[:, : len(index.roles.targets)]), data)
        segments = segments or assign_splits(index, data, archive_period(store, data.horizon or 0))
        training = rows_of(index, segments, "train")
        paired_only = {name for each in store.paired.values() for name in each.index.roles.names} - {*index.roles.names}
        paired_only |= store.forecasts.members.keys() - {*index.roles.names} if store.forecasts else set()
        transforms = {name: each for name, each in data.transform.items() if name not in paired_only}
        statistics = _statistics(store, training, data.model_copy(update={"transform": transforms}))
        fits = TrainingFits(store, training, data)
        climatology = fits.get("climatology", Climatology, partial(Climatology.fit, store, training))
        # From part of a year, a model would learn a seasonal trend that is wrong for the rest of it.
        months = np.unique(np.floor(12 * index.time_axis.phases(index.times[training])[:, 1] + 1e-6))
        whole_year = len(months) >= max(2, min(12, int(index.time_axis.year // index.time_axis.duration)))
        window = GapFilling.at(index.time_axis) if data.gaps else WindowSpec.of(data, index.domain)
        info = cls(
            roles=index.roles,
            attributes=index.attributes,
            time_axis=index.time_axis,
            window=window,
            domain=index.domain,
            sites=index.model_sites,
            synthetic=index.synthetic,
            segments=segments,
            statistics=statistics,
            site_spreads=site_spreads(store, training, statistics),
            climatology=completed(climatology, index.domain),
            cycles=(data.calendar and index.time_axis.duration < DAY, data.calendar and whole_year),
            layout=index.layout,
            event_levels=fit_event_levels(store, training, data),
            filling=None if data.gaps else ProductFilling.fit(store, training, data.horizon != 0),
            forecasts=describe_forecasts(store, training, data),
            applicability=None if data.gaps else fit_applicability(store, training, window, statistics, data),
        )
        info = replace(info, statics=index.statics[0] if data.coarse or info.emulates else None)
        paired = {name: (each, store.paired_rows(name, training)) for name, each in store.paired.items()}
        info = replace(info, paired={name: info._of_paired(*each, data) for name, each in paired.items()})
        if any(data.anomalies.values()):
            info = info._of_anomalies(store, training, data)
        if not info.window.horizon:
            return info

        def anomalies_at(rows: np.ndarray) -> np.ndarray:
            normals, _ = info.normals(index.model_site_of[rows], index.times[rows, None], index.time_axis)
            return store.values[rows, : len(index.roles.targets)] - normals[:, 0]

        fit = partial(fit_autocorrelation, store, training, info.window.horizon, anomalies_at)
        return replace(info, autocorrelation=fits.get("autocorrelation", np.ndarray, fit))

    def _of_anomalies(self, store: ArrayStore, training: np.ndarray, data: DataSettings) -> "DatasetInfo":
        """Fit the normals that `data.anomalies` asks for, and describe the departures from them."""
        check_anomalies(store, training, data)
        paired = {}
        for name, each in self.paired.items():
            rows = store.paired_rows(name, training)
            paired[name], _ = with_anomalies(replace(each, paired={}), store.paired[name], rows, data)
        info, seen = with_anomalies(replace(self, paired=paired), store, training, data)
        spreads = site_spreads(seen, training, info.statistics)
        return replace(info, site_spreads=spreads, climatology=completed(Climatology.fit(seen, training), info.domain))

    @property
    def has_anomalies(self) -> bool:
        return bool(self.anomalies or self.source.anomalies)

    @property
    def file_statistics(self) -> dict[str, Statistics]:
        """The statistics of the files' values, also of those that a model takes as anomalies."""
        return self.statistics | {name: each.statistics for name, each in self.anomalies.variables.items()}

    def normals(self, sites: np.ndarray, times: np.ndarray, axis: TimeAxis) -> tuple[np.ndarray, float]:
        """Return the targets' climatology in the files' units, with any trend, as `Climatology.at` does."""
        values, unseen = self.climatology.at(sites, axis.phases(times))
        for channel, anomaly in self.anomalies.channels(self.roles.targets):
            values[:, :, channel] = anomaly.climatology(sites, times, axis)
        return values, unseen

    @property
    def usual_forecasts(self) -> dict[str, Statistics]:
        """The statistics that the model takes an archive's variables to have: their own, or those of the observed."""
        return self.file_statistics | {name: each.statistics for name, each in self.forecasts.items()}

    def _of_paired(self, store: ArrayStore, training: np.ndarray, data: DataSettings) -> "DatasetInfo":
        """Return this info with a paired store's variables, domain and statistics."""
        index = store.index
        transforms = {name: data.transform.get(name) for name in index.roles.names}
        data = data.model_copy(update={"transform": transforms, "bounds": {}, "direct": {}})
        statistics = _statistics(store, training, data)
        described = replace(self, roles=index.roles, attributes=index.attributes, domain=index.domain)
        return replace(described, layout=index.layout, statistics=statistics, filling=None)

    @property
    def products(self) -> dict[str, str]:
        """Return the forcing product of each driver that has one, if there are several products."""
        return products_of(self.roles, self.attributes)

    @property
    def emulates(self) -> bool:
        """Whether maps are predicted from drivers that depend on time alone, and from no other map."""
        uniform = [UNIFORM in self.attributes[name] for name in self.roles.drivers]
        return bool(self.domain.dims and not self.window.horizon and uniform and all(uniform))

    @property
    def prescribed_indices(self) -> str:
        """Say which forcings are means of what is predicted, and so give some of it away. Most runs have none."""
        origin = {name: self.attributes[name].get(MEAN_OF, name) for name in self.roles.varying}
        predicted = {origin[name] for name in self.roles.targets}
        return " ".join(
            f"The forcing {name} is the {self.attributes[name]['long_name']}, and is given at every step that is "
            f"predicted. So the model is told a part of its answer: this emulates {origin[name]}, and is no forecast."
            for name in self.roles.forcings
            if MEAN_OF in self.attributes[name] and origin[name] in predicted
        )

    def filled(self, store: ArrayStore) -> ArrayStore:
        """Return the store as a model is to see it, in which missing forcing products are filled in."""
        return self.filling.applied(store) if self.filling else store

    @property
    def source(self) -> "DatasetInfo":
        """Return what is known of the files in `data.path`, which are the maps if series are predicted from them."""
        return self.paired.get(MAPS, self)

    def fine_grid(self) -> xr.Dataset:
        """Return the grid of a downscaling model or an emulator, as a tidy Dataset of its statics alone."""
        assert isinstance(self.domain, Grid)
        assert self.statics is not None
        layout, grid, dims = json.loads(self.layout), self.domain, self.domain.dims
        coords = {"y": layout["y"], "x": layout["x"], "area": (dims, grid.area)}
        coords |= {"latitude": (dims, grid.north), "longitude": (dims, grid.east)} if grid.geographic else {}
        maps = {
            name: (dims, each, self.attributes[name])
            for name, each in zip(self.roles.statics, self.statics, strict=True)
        }
        return xr.Dataset(maps, coords, {"periodic": grid.periodic, "layout": self.layout})

    def scaler(self, names: tuple[str, ...]) -> Scaler:
        """Build the scaler of some variables. One that is both observed and forecast is scaled as observed."""
        statistics = {name: each.statistics for name, each in self.forecasts.items()} | self.statistics
        return Scaler([statistics[name] for name in names], space_dimensions=len(self.domain.dims))

    def units(self, name: str) -> str:
        return self.attributes[name].get("units", "")

    def coarsening(self, trained: DataSettings) -> dict[str, Coarsening]:
        """Return the `data.coarsen` that reads files as training did, which may have taken an instant of each week."""
        maps = self.source
        if trained.legacy_reading or self.time_axis.seconds < WEEK or not isinstance(maps.domain, Grid):
            return trained.coarsen
        sampled = [name for name in maps.roles.varying if maps.attributes[name].get("cell_methods") == "time: point"]
        instants: dict[str, Coarsening] = dict.fromkeys(sampled, "instant")
        return instants | trained.coarsen

    def other_units(self, other: "DatasetInfo") -> dict[str, tuple[str, str]]:
        """Return both units of each variable, or paired map, that `other` has in another unit."""
        return {
            name: (ours.units(name), theirs.units(name))
            for ours, theirs in ((self.source, other.source), (self, other))
            for name in ours.roles.names
            if name in theirs.roles.names and not same_units(ours.units(name), theirs.units(name))
        }

    def segments_of(self, split: str) -> list[Segment]:
        return [segment for segment in self.segments if segment.split == split]

    @property
    def validates_on_training_sites(self) -> bool:
        """Whether training has several sites, and validation some of the same, so that telling them apart can help."""
        trained = self._training_by_site
        return len(trained) > 1 and any(each.site in trained for each in self.segments_of("val"))

    def trained_on_test_of(self, other: "DatasetInfo") -> bool:
        return any(
            self.trained_on(site, each.first, each.last)
            for each in other.segments_of("test")
            for site in self._names_for(each.site)
        )

    def _names_for(self, site: str) -> list[str]:
        """List what this run may call another's site. A trajectory's label depends on those that are read with it."""
        if not self.domain.dims:
            return [site]
        return [label for label in self._training_by_site if may_be_same(label, site)]

    def trained_on(self, site: str, first: int, last: int) -> bool:
        """Return whether the training split holds any of a site's steps from `first` to `last`."""
        return any(each.first <= last and first <= each.last for each in self._training_by_site.get(site, ()))

    @cached_property
    def _training_by_site(self) -> dict[str, list[Segment]]:
        by_site: dict[str, list[Segment]] = {}
        for segment in self.segments_of("train"):
            by_site.setdefault(segment.site, []).append(segment)
        return by_site
