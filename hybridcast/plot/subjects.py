"""What a figure is drawn from: the forecasts of a checkpoint or of a file, with their truth and their origin."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.core.time_axis import TimeAxis
from hybridcast.data.info import DatasetInfo
from hybridcast.data.sources import data_name
from hybridcast.inference.assembly import TRAINING_DATA
from hybridcast.inference.gap_inputs import fills_alone
from hybridcast.inference.matching import scored_region
from hybridcast.inference.starts import Starts, parse_starts
from hybridcast.inference.window_inputs import WindowInputs
from hybridcast.io.containers import closing_files
from hybridcast.io.paths import file_name
from hybridcast.plot.choices import Choices
from hybridcast.plot.forecasts import Forecasts, MapForecasts, as_drawn, open_forecast
from hybridcast.plot.times import lead_steps, within
from hybridcast.plot.trajectories import chosen_label, of_one_trajectory, truth_of
from hybridcast.plot.truth import Normals, Truth, TruthFiles
from hybridcast.report.quantities import Quantity, typical_size
from hybridcast.report.style import model_and_data

DEFAULT_SITES = 4


@dataclass(frozen=True)
class Subject:
    """Forecasts, of which those within `starts` are drawn. `info` is that of the model, if it is at hand."""

    forecasts: Forecasts
    truth: Truth | None
    choices: Choices
    variables: list[str]
    starts: Starts
    origin: tuple[str, ...]  # The model and its data, in words.
    info: DatasetInfo | None = None
    # Each site's own first and last start, where they differ.
    periods: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    trajectory: str = ""  # Its label, if the maps are of one among several.

    @property
    def truth_name(self) -> str:
        if "simulated" in self.forecasts.attributes:
            return "simulated truth"
        return "truth" if isinstance(self.forecasts, MapForecasts) else "observed"

    def quantity(self, name: str, values: np.ndarray) -> Quantity:
        """Describe a variable that has such values. A table of forecasts has no attributes, and takes the truth's."""
        attributes = (self.truth.index.attributes.get(name, {}) if self.truth else {}) | self.forecasts.described(name)
        step, wanted = self.forecasts.time_axis.duration, self.choices.units.get(name)
        return Quantity.of(name, attributes, typical_size(values), step, wanted)

    def normal(self, name: str, times: np.ndarray, site: str, cells: tuple[Any, ...]) -> np.ndarray:
        if self.truth is None:
            raise UserError(
                "anomaly=true needs a climatology. Give observations as data.path, or a checkpoint of such maps or "
                "sites in the place of the forecast."
            )
        return self.truth.normal(name, times, site, cells)

    def facts(self, starts: Mapping[str, np.ndarray]) -> Iterator[str]:
        """Name the model, the data and the time of each site's forecasts, and what else a viewer must know."""
        yield from filter(None, [*self.origin, self.trajectory])
        time_axis, every = self.forecasts.time_axis, np.concatenate(list(starts.values()))
        dates = " to ".join(dict.fromkeys(self.forecasts.date(time) for time in (every.min(), every.max())))
        yield f"forecast{'s' if np.ptp(every) else ''} from {dates}" if self.forecasts.has_leads else dates
        if self.choices.anomaly and self.truth and self.truth.normals:
            yield f"anomalies from {self.truth.normals.description}"
        if "simulated" in self.forecasts.attributes:
            yield "simulated data"
        if "prescribed_rim" in self.forecasts.attributes:
            yield "the rim is taken from the truth"
        valid = {site: time_axis.advance(times, int(self.forecasts.leads[0])) for site, times in starts.items()}
        spans = ((site or self.trajectory, times.min(), times.max()) for site, times in valid.items())
        if self.info and any(self.info.trained_on(*span) for span in spans):
            yield "the model was trained on this period"


def _variables(forecasts: Forecasts, choices: Choices) -> list[str]:
    for name in choices.units:
        forecasts.check("units", name)
    if not forecasts.names:
        raise UserError("The forecast has no variable that varies in time. Give a file that hybridcast predict wrote.")
    return [forecasts.check("variables", name) for name in dict.fromkeys(choices.variables)] or forecasts.names[:1]


def _one_time(time_axis: TimeAxis, time: int) -> Starts:
    return time_axis.format(time), time_axis.format(time)


@contextmanager
def subject_of_file(path: str, data: Mapping[str, Any], choices: Choices) -> Iterator[Subject]:
    """Yield a forecast file, with the truth in the files that the `data.*` keys name."""
    with closing_files():
        dataset, label = of_one_trajectory(open_forecast(path), choices.trajectory)
        forecasts = Forecasts.of(as_drawn(dataset, choices.sites), data.get("region"))
        variables, attributes, time_axis = _variables(forecasts, choices), forecasts.attributes, forecasts.time_axis
        _, stated, kind = str(attributes.get("source")).partition(", model ")
        origin = [f"Model {kind}" if stated else file_name(path)]
        if TRAINING_DATA in attributes:
            origin[0] += f", trained on {attributes[TRAINING_DATA]}"
        on_maps = isinstance(forecasts, MapForecasts)
        starts = parse_starts(choices.starts or ("last" if on_maps else "all"))
        if data.get("path") is None:
            if unused := data.keys() - {"path", "region"}:
                raise UserError(f"data.{min(unused)} says how to read the truth. Give its files as data.path.")
            yield Subject(forecasts, None, choices, variables, starts, tuple(origin), trajectory=label)
            return
        lines = [forecasts.check("contours", choices.contours)] if isinstance(choices.contours, str) else []
        files = TruthFiles(data, forecasts, list(dict.fromkeys([*variables, *lines])))
        origin.append(f"truth from {data_name(files.settings)}")
        ends = time_axis.advance(forecasts.starts, int(forecasts.leads[-1]))
        if on_maps and not choices.starts and (ends <= files.times[-1]).any():
            starts = _one_time(time_axis, forecasts.starts[ends <= files.times[-1]][-1])
        chosen = within(forecasts.starts, starts, time_axis)[-1 if on_maps and starts == "last" else 0 :]
        # A plume shows as much of the past as of the future.
        period = 2 * forecasts.starts[chosen[0]] - ends[chosen[0]], ends[chosen[-1]]
        with files.decoded(None if choices.anomaly else period) as decoded:
            store = truth_of(decoded, label or choices.trajectory)
            truth = Truth(store, forecasts, Normals.of_store(store) if choices.anomaly else None)
            yield Subject(forecasts, truth, choices, variables, starts, tuple(origin), trajectory=label)


@contextmanager
def subject_of_model(inputs: WindowInputs, choices: Choices) -> Iterator[Subject]:
    """Yield a model's forecasts of its inputs, which are also their truth."""
    task, info = inputs.task, inputs.task.info
    starts, periods = parse_starts(choices.starts or "last"), dict[str, tuple[int, int]]()
    region = inputs.settings.options.get("region")
    inputs.settings, part = scored_region(task, inputs.data, inputs.settings)
    steps = lead_steps(choices.leads, info.time_axis) if info.window.horizon else []
    horizon = max(steps, default=None)
    if horizon is not None:
        try:
            task.window_for(horizon)
        except UserError as error:
            raise UserError(f"leads: {info.time_axis.span(horizon)} is out of the model's reach. {error}") from error
    sites, label = choices.sites, choices.trajectory
    if inputs.data is None:
        tested = {each.site: (each.first, each.last) for each in info.segments_of("test")}
        if not info.domain.dims:
            sites = sites or [site for site in tested if site in (inputs.settings.options.get("sites") or tested)]
            sites = _known_sites(sites if choices.sites else sites[:DEFAULT_SITES], info)
        elif any(tested):  # Any trajectory may be drawn, and one that was tested comes first.
            tested = tested | {each.site: (each.first, each.last) for each in info.segments if each.site not in tested}
            label = chosen_label(list(tested), label)
        if not choices.starts and not task.settings.data.gaps:
            drawn = sites or [label if label in tested else next(iter(tested))]
            periods = _test_periods(info, tested, drawn, horizon or info.window.horizon)
            firsts, lasts = zip(*periods.values(), strict=True)
            # An emulator's chart at a cell shows the whole period.
            shows_one = info.domain.dims and not sites and not (info.emulates and choices.at is not None)
            first = max(lasts) if shows_one else min(firsts)
            starts = info.time_axis.format(first), info.time_axis.format(max(lasts))
    if sites and "sites" in task.settings.data.options and not (inputs.gives_maps or info.domain.dims):
        inputs.settings = inputs.settings.model_copy(update={"sites": sites})  # No other site need be forecast.
    with inputs.prediction_and_store(starts, horizon) as (dataset, store):
        dataset, label = of_one_trajectory(dataset, label)
        dataset = fills_alone(dataset, task) if task.settings.data.gaps else dataset
        forecasts = Forecasts.of(as_drawn(dataset, sites), None if part is None else region, info.time_axis)
        truth = Truth(truth_of(store, label), forecasts, Normals.of_training(inputs.task.info)) if store else None
        origin = [model_and_data(task)]
        if data_name(inputs.settings) != data_name(task.settings.data):
            origin.append(f"run on {data_name(inputs.settings)}")
        choices = choices.model_copy(update={"sites": sites})
        variables = _variables(forecasts, choices)
        yield Subject(forecasts, truth, choices, variables, starts, tuple(origin), info, periods, label)


def _known_sites(sites: list[str], info: DatasetInfo) -> list[str]:
    known = dict.fromkeys([*info.sites, *(segment.site for segment in info.segments)])
    for site in sites:
        if site not in known:
            hint = did_you_mean(site, known)
            raise UserError(f"sites names {site}, which the run lacks. For a new site, give data.path. {hint}")
    return sites


def _test_periods(
    info: DatasetInfo, tested: Mapping[str, tuple[int, int]], sites: list[str], horizon: int
) -> dict[str, tuple[int, int]]:
    """Return each site's first and last start whose whole forecast lies in its test period.

    A site that has no test period of its own gets the period that spans those of all sites.
    """
    firsts, lasts = zip(*tested.values(), strict=True)
    periods = {}
    for site in sites:
        first, last = tested.get(site, (min(firsts), max(lasts)))
        periods[site] = first, max(first, int(info.time_axis.advance(np.array([last]), -horizon)[0]))
    return periods
