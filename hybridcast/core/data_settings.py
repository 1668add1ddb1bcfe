"""The `data.*` settings. As in `settings`, a default is what a stored checkpoint means by a key that it lacks."""

# ruff: noqa: RUF012 (pydantic copies the default of a field)
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PlainSerializer,
    PositiveInt,
    ValidationError,
    WrapValidator,
    model_validator,
)

from hybridcast.core.box_settings import IndexSettings, Indices, Regions, named_boxes
from hybridcast.core.boxes import known_box
from hybridcast.core.cache import Cache
from hybridcast.core.durations import Duration, duration_seconds
from hybridcast.core.grid_settings import GridSetting, MethodSetting
from hybridcast.core.periods import Stamp
from hybridcast.core.reading_rules import ReadingRules
from hybridcast.core.sections import Names, OpenSection, Section, as_list
from hybridcast.core.split_settings import SplitSettings
from hybridcast.core.thresholds import checked_threshold

MAX_STEPS = 1_000_000  # More is a mistake, which would otherwise stall a run.
EVERY = "*"  # In `data.stamp`, `data.regrid` and `data.anomalies`, this name stands for every variable.
TABLE_SOURCES = ("table", "demo_table")


def _as_pair(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value, value]


def _by_variable(value: Any) -> Any:
    return {} if value is None else value if isinstance(value, dict) else {EVERY: value}


def _anomalies_by_variable(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return dict.fromkeys(value, True)
    if isinstance(value, dict) and value and not any(value.values()):  # This entry has replaced data.anomalies=true.
        raise ValueError("an entry can't exempt a variable. List those that are to be anomalies, as in [sst,t2m]")
    return {EVERY: _anomaly_kind(value)} if value and not isinstance(value, dict) else value or {}


def _as_typed(by_variable: dict[str, Any]) -> Any:
    return by_variable[EVERY] if by_variable.keys() == {EVERY} else by_variable


def _anomaly_kind(value: Any) -> Any:
    if value not in (True, False, None, "seasonal"):
        raise ValueError(
            "give true, which removes the seasonal cycle and the trend, seasonal, which keeps the trend, or false. To "
            "choose variables, list them, as in data.anomalies=[sst]"
        )
    return value or False


def _knows_boxes(data: dict[str, Any]) -> bool:
    """Tell whether a name such as `nino34` stands for its box. It does for the readers of maps, which take a region."""
    return "region" in data and not data.get("legacy_reading", True)


def _rising(bounds: tuple[float | None, float | None]) -> tuple[float | None, float | None]:
    if bounds[0] is not None and bounds[1] is not None and bounds[0] >= bounds[1]:
        raise ValueError("give [lower,upper], such as [0,1] or [0,null]")
    return bounds


def _odd(side: int) -> int:
    if side % 2 == 0:
        raise ValueError("a square around a cell has an odd side")
    return side


def _checked_ustar(value: Any, validate: Callable[[Any], Any]) -> Any:
    try:
        return validate(value)
    except ValidationError:
        raise ValueError("give auto, a friction velocity in m/s, or one for each site, as in {DE-Tha:0.3}") from None


UstarThreshold = Literal["auto"] | NonNegativeFloat | dict[str, NonNegativeFloat] | None
Pair = Annotated[tuple[PositiveInt, PositiveInt], BeforeValidator(_as_pair)]
Coarsening = Literal["instant", "mean", "sum", "min", "max", "direction"]
TransformName = Literal["log", "sqrt"]
AnomalyKind = Annotated[bool | Literal["seasonal"], BeforeValidator(_anomaly_kind)]
ThresholdEntry = Annotated[float | str, BeforeValidator(checked_threshold)]


class QualityRule(Section):
    """A rule that keeps a value only where the variable `flag` lies from `min` to `max`."""

    flag: str
    min: float | None = None
    max: float | None = None


class SeriesSettings(OpenSection):
    """Where the targets of a run on maps come from, if they are series. Further keys say how to read the `path`."""

    path: Names = []
    points: dict[str, tuple[float, float]] = {}
    own_past: bool = False  # Whether a forecast sees the series' history beside the maps. Indices do by default.
    of_indices: bool = False  # It follows from `data.targets`, if those are means over boxes.

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str | list) else value

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if sum(map(bool, (self.path, self.points, self.of_indices))) != 1:
            raise ValueError("give either its path, or points such as data.series.points.paris=[48.9,2.4]")
        return self


class CoarseSettings(Section):
    """Where the inputs of downscaling come from: other files, or the run's own maps in blocks of `factor` cells."""

    path: Names = []
    factor: Annotated[int, Field(ge=2)] | None = None

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if bool(self.path) == bool(self.factor):
            raise ValueError("give either data.coarse.path, of the coarse files, or data.coarse.factor")
        return self


class ForecastSettings(OpenSection):
    """An archive of outside forecasts. Further keys say how to read the `path`.

    `names` gives, for a variable of the run, the archive's variable that forecasts it, or several that are members.
    `delay` is the time from a forecast's issue to its delivery. `known` are forcings whose future is no forecast, and
    `predictors` the further variables of post-processing, by default all. The first `observed_share` of training has
    observed weather.
    """

    # These keys decide what is read from the files.
    READING: ClassVar = {"names", "accumulation", "lead", "lead_unit", "dated_by", "lead_column", "member_column"}

    path: Annotated[Names, Field(min_length=1)]
    names: dict[str, Names] = {}
    delay: Duration = "0h"
    known: Names = []
    predictors: Names | None = None
    observed_share: Annotated[float, Field(ge=0, le=1)] = 0.7
    accumulation: dict[str, Literal["running", "step"]] = {}
    # These say what a file doesn't.
    lead: Duration | None = None
    lead_unit: Literal["min", "h", "d", "week", "month"] | None = None
    dated_by: Literal["issue", "valid"] | None = None
    lead_column: str | None = None
    member_column: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str | list) else value

    @property
    def delay_seconds(self) -> int:
        return duration_seconds(self.delay)


class DataSettings(OpenSection):
    """What to read and how to cut it into windows. Further keys are the source's own arguments."""

    source: str
    path: Names = []
    targets: Names = []
    diagnostics: Names = []
    inputs: Names = []
    forcings: Names = []
    statics: Names = []
    categories: Names = []
    legends: dict[str, Literal["modis"] | dict[int, str]] = {}  # For a static, the class that each code stands for.
    indices: Indices = {}
    series: SeriesSettings | None = None
    coarse: CoarseSettings | None = None
    forecasts: ForecastSettings | None = None
    names: dict[str, str] = {}
    trajectories: bool | str | None = None
    grid: GridSetting = None
    regrid: Annotated[dict[str, MethodSetting], BeforeValidator(_by_variable)] = {}
    legacy_reading: bool = True
    history: Annotated[PositiveInt, Field(le=MAX_STEPS)] | None
    horizon: Annotated[NonNegativeInt, Field(le=MAX_STEPS)] | None  # None is as far as `forecasts` reach.
    warmup: NonNegativeInt | None = None
    gaps: bool | Names = False  # Whether the job is to fill gaps, or the lengths of the artificial ones.
    step: str | None = None
    finest_step: str | None = None
    coarsen: dict[str, Coarsening] = {}
    accumulation: dict[str, str | None] = {}
    stamp: Annotated[dict[str, Stamp], BeforeValidator(_by_variable)] = {}
    time_origin: str | None = None
    quality: dict[str, QualityRule | None] = {}
    ustar_threshold: Annotated[UstarThreshold, WrapValidator(_checked_ustar)] = None
    transform: dict[str, TransformName | None] = {}
    anomalies: Annotated[
        dict[str, AnomalyKind], BeforeValidator(_anomalies_by_variable), PlainSerializer(_as_typed)
    ] = {}
    bounds: dict[str, Annotated[tuple[float | None, float | None], AfterValidator(_rising)] | None] = {}
    direct: dict[str, bool] = {}
    thresholds: dict[str, Annotated[list[ThresholdEntry], BeforeValidator(as_list)]] = {}
    neighbourhoods: Annotated[list[Annotated[PositiveInt, AfterValidator(_odd)]], BeforeValidator(as_list)] = [3, 9]
    regions: Regions = {}
    published: str | None = None
    rim: NonNegativeInt = 0
    calendar: bool = True
    as_points: bool = False
    identify_sites: bool | None = False
    start_hours: list[Annotated[int, Field(ge=0, lt=24)]] | None = None
    split: SplitSettings = SplitSettings()
    batch_size: PositiveInt | None = None
    workers: NonNegativeInt | None = None
    tile: Pair | None = None
    cache: str | None = None
    keep_free_gb: NonNegativeFloat = 1.0
    max_cache_gb: NonNegativeFloat | None = None

    @property
    def is_table(self) -> bool:
        """Whether the data is a table without time, whose rows are samples."""
        return self.source in TABLE_SOURCES

    @property
    def reading_rules(self) -> ReadingRules:
        asks_for_trajectories = self.trajectories is None and self.split.names_trajectories
        told_by = asks_for_trajectories or self.trajectories
        categories, statics = self.in_files(self.categories), self.in_files(self.statics)
        return ReadingRules(self.legacy_reading, self.time_origin, self.forecasts, categories, told_by, statics)

    def in_files(self, names: list[str]) -> tuple[str, ...]:
        return tuple(self.names.get(name, name) for name in names)

    @property
    def box_means(self) -> dict[str, IndexSettings]:
        """Return `data.indices`, with the boxes that a role calls by their known names."""
        if not _knows_boxes(self.options | {"legacy_reading": self.legacy_reading}):
            return self.indices
        from_maps = self.inputs if self.series and self.series.path else (*self.targets, *self.inputs, *self.forcings)
        return {name: IndexSettings(box=name) for name in from_maps if known_box(name)} | self.indices

    @property
    def hides_own_past(self) -> bool:
        """Whether series are predicted from maps alone."""
        return self.series is not None and not (self.series.own_past and self.horizon)

    def resampling_of(self, applies: Callable[[str], bool]) -> dict[str, Any]:
        """Return the keys that say how single variables are resampled, with the entries of some variables only."""
        keys = ("coarsen", "accumulation", "stamp")
        return {key: {name: value for name, value in getattr(self, key).items() if applies(name)} for key in keys}

    def open_cache(self) -> Cache:
        return Cache.at(self.cache, self.keep_free_gb, self.max_cache_gb)

    @model_validator(mode="before")
    @classmethod
    def _with_series_of_indices(cls, values: Any) -> Any:
        """Make targets that are means over boxes the run's series."""
        if not isinstance(values, dict):
            return values
        declared, series = named_boxes(values.get("indices")), values.get("series") or {}
        targets = [str(name) for name in as_list(values.get("targets"))]
        if not isinstance(series, dict) or series.get("path"):
            if listed := [name for name in (*targets, *as_list(values.get("forcings"))) if name in declared]:
                raise ValueError(f"{listed[0]} is in data.indices, but data.series has the targets and forcings")
            return values
        means = [name for name in targets if name in declared or (known_box(name) and _knows_boxes(values))]
        if means and (means != targets or series.get("points")):
            raise ValueError(
                f"data.targets has the index {means[0]} beside maps. Predict either alone. With maps as the targets, "
                f"data.indices=[{means[0]}] scores the index of their forecast"
            )
        return values | {"series": {"own_past": True} | series | {"of_indices": True}} if means else values

    @model_validator(mode="after")
    def _check_job(self) -> Self:
        if self.gaps and (self.forecasts or self.series or self.coarse or self.diagnostics):
            raise ValueError("data.gaps takes no data.forecasts, data.series, data.coarse or data.diagnostics")
        if self.gaps and self.horizon != 0:
            raise ValueError("data.gaps fills a record, and forecasts nothing. Set data.horizon=0")
        if self.horizon is None and not self.forecasts:
            raise ValueError("data.horizon=null follows data.forecasts, and there are none. Give a number")
        if self.history is None and (self.horizon != 0 or self.warmup is not None or self.series or self.coarse):
            raise ValueError("data.history=null is for a simulation at sites, without data.warmup. Give a number")
        if self.coarse and (self.horizon != 0 or self.series):
            raise ValueError("data.coarse predicts maps from others of the same time, so it needs data.horizon=0")
        if self.series and self.series.own_past and self.horizon == 0 and not self.series.of_indices:
            raise ValueError("data.series.own_past is for a forecast, and data.horizon is 0. Leave it out")
        if self.as_points and (self.forecasts or self.series or self.history is None):
            raise ValueError("a network of stations needs a number for data.history, and takes no data.forecasts")
        if self.rim and (self.horizon == 0 or self.series):
            raise ValueError("data.rim is for a rollout of maps. Leave it out")
        return self
