"""The `data.*` settings. As in `settings`, a default is what a stored checkpoint means by a key that it lacks."""

# ruff: noqa: RUF012 (pydantic copies the default of a field)
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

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
from hybridcast.core.forecast_settings import ForecastSettings
from hybridcast.core.grid_settings import GridSetting, MethodSetting
from hybridcast.core.map_settings import CoarseSettings, SeriesSettings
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

    #: The variable that holds the quality flag.
    flag: str
    #: The lowest value of the flag that is accepted.
    min: float | None = None
    #: The highest value of the flag that is accepted.
    max: float | None = None


class DataSettings(OpenSection):
    """What to read and how to cut it into windows. Further keys are the source's own arguments."""

    #: The reader of the files. Each `data=` preset sets it. Your own reader is written as `module.function`.
    source: str
    #: The data to read: a file, a folder, a glob, a URL, or a list of these.
    path: Names = []
    #: The variables to predict. If you name none, they are all the variables that vary in time and have no other role.
    targets: Names = []
    #: Maps that are predicted and scored, but never fed to the model. New data therefore need not have them.
    diagnostics: Names = []
    #: Variables that the model sees for the past only. A rollout of maps can't use them.
    inputs: Names = []
    #: Variables that are known for the forecast period too, such as the weather that drives a river.
    forcings: Names = []
    #: Variables that are constant in time, such as a basin's area or a map of the orography.
    statics: Names = []
    #: The statics whose numbers are codes of classes. A static that holds text is always a category.
    categories: Names = []
    #: The class that each code of a static stands for, as in `data.legends.cover={1:forest,2:grass}`. The word `modis`
    #: stands for the IGBP classes as MODIS numbers them.
    legends: dict[str, Literal["modis"] | dict[int, str]] = {}
    #: Means of a map over a box. They are scored, and you can also name them as targets, inputs or forcings. List known
    #: boxes, as in `data.indices=[nino34]`, or define your own with the keys below. See docs/anomalies.md.
    indices: Indices = {}
    #: Series to predict from the maps, such as a station's record. `data.series=FILE` is short for
    #: `data.series.path=FILE`. Further keys here are those of `data=series`, and say how to read the file.
    series: SeriesSettings | None = None
    #: The coarse maps from which a downscaling model predicts the fine ones. Give either `path` or `factor`. See
    #: docs/recipes.md#downscaling.
    coarse: CoarseSettings | None = None
    #: An archive of forecasts from outside, such as a weather service's. `data.forecasts=FILE` is short for
    #: `data.forecasts.path=FILE`. Keys for reading tables, such as `site_column`, may stand here too. See
    #: docs/forecast-files.md.
    forecasts: ForecastSettings | None = None
    #: What the files call a variable of the model, as in `data.names.temperature=t2m`.
    names: dict[str, str] = {}
    #: What tells separate runs of maps apart, such as a climate model's members. It may be a dimension, a global
    #: attribute, or `names` for the files' names. `true` always separates runs, `false` never does, and `null` looks
    #: for the usual members and scenarios. See docs/climate-runs.md.
    trajectories: bool | str | None = None
    #: The grid that maps are regridded to: a cell size in degrees, `[latitude,longitude]` sizes, a factor such as `2x`,
    #: or the name of a variable or a file that has the grid. See docs/regridding.md.
    grid: GridSetting = None
    #: The method of regridding, for one variable as in `data.regrid.tp=conservative`, or for all as in
    #: `data.regrid=nearest`. By default it follows from what each variable measures.
    regrid: Annotated[dict[str, MethodSetting], BeforeValidator(_by_variable)] = {}
    #: Whether to read and resample the files as version 0.1.0 did. It is on for that version's checkpoints.
    legacy_reading: bool = True
    #: The number of time steps that the model sees. In a simulation at sites, `null` lets the length of the record
    #: decide.
    history: Annotated[PositiveInt, Field(le=MAX_STEPS)] | None
    #: The number of time steps to forecast. With 0, the model simulates the targets from other variables of the same
    #: time. With `null`, it forecasts as far as `data.forecasts` reaches.
    horizon: Annotated[NonNegativeInt, Field(le=MAX_STEPS)] | None
    #: The steps at the start of the history that are not scored, in a simulation at sites or in a hybrid's forecasts.
    #: `null` is half of the history.
    warmup: NonNegativeInt | None = None
    #: Whether the job is to fill the gaps in series, and not to forecast. A list, such as `[6h,10d]`, also sets the
    #: lengths of the artificial gaps that are scored. See docs/gap-filling.md.
    gaps: bool | Names = False
    #: The time step of the run, such as `6h`, `1D` or `1month`. It is the files' own step or a multiple of it. `null`
    #: keeps the files' step. See docs/time.md.
    step: str | None = None
    #: Files with a shorter step than this are coarsened to it, unless you set `data.step`.
    finest_step: str | None = None
    #: How a variable's values are combined into a longer step, as in `data.coarsen.rain=sum`. By default totals are
    #: summed, and most other variables are averaged or sampled.
    coarsen: dict[str, Coarsening] = {}
    #: The period that each value of a variable is the total of, as in `data.accumulation.tp=1h`. It may also be
    #: `running`, for a counter, or `since_midnight`.
    accumulation: dict[str, str | None] = {}
    #: Where in its period a value's time lies, for one variable as in `data.stamp.rain=end`, or for all as in
    #: `data.stamp=end`.
    stamp: Annotated[dict[str, Stamp], BeforeValidator(_by_variable)] = {}
    #: The date that the times of a NetCDF or zarr file count from, if the file doesn't say. It may include the unit, as
    #: in `'hours since 2000-01-01'`.
    time_origin: str | None = None
    #: Rules that mask values by a quality flag, as in `data.quality.nee={flag:nee_qc,max:0}`. A value whose flag lies
    #: outside the range counts as missing.
    quality: dict[str, QualityRule | None] = {}
    #: At flux towers, targets that were measured at a lower friction velocity than this are left out. Give it in m/s,
    #: for all sites or by site, or let `auto` estimate it. See docs/partitioning.md.
    ustar_threshold: Annotated[UstarThreshold, WrapValidator(_checked_ustar)] = None
    #: A transform that is applied to a skewed variable before it is scaled, as in `data.transform.flow=log`. Forecasts
    #: and scores stay in the files' units.
    transform: dict[str, TransformName | None] = {}
    #: Whether to model departures from the training period's seasonal cycle and trend. Give `true` for all variables,
    #: `seasonal` to keep the trend, a list of variables, or an entry for each. See docs/anomalies.md.
    anomalies: Annotated[
        dict[str, AnomalyKind], BeforeValidator(_anomalies_by_variable), PlainSerializer(_as_typed)
    ] = {}
    #: The lower and upper limits of a variable's forecasts, as in `data.bounds.cover=[0,1]`. Either may be `null`.
    #: Rain, discharge and fractions have limits by default, which `data.bounds.NAME=null` removes.
    bounds: dict[str, Annotated[tuple[float | None, float | None], AfterValidator(_rising)] | None] = {}
    #: Whether a variable is predicted as a value and not as a change, as in `data.direct.tp=true`. By default this
    #: holds for rain and other totals.
    direct: dict[str, bool] = {}
    #: The levels at which events are scored, as in `data.thresholds.flow=[20,q0.98,2years]`. A level is a value in the
    #: files' units, a quantile or a return period.
    thresholds: dict[str, Annotated[list[ThresholdEntry], BeforeValidator(as_list)]] = {}
    #: The sides, in cells, of the squares over which the fractions skill score is computed. They are odd.
    neighbourhoods: Annotated[list[Annotated[PositiveInt, AfterValidator(_odd)]], BeforeValidator(as_list)] = [3, 9]
    #: Boxes that get scores of their own. List known boxes, as in `data.regions=[tropics,europe]`, or define your own
    #: with the keys below. See docs/anomalies.md.
    regions: Regions = {}
    #: A table of other models' NSE by site, to compare with. `null` takes `published_nse.csv` from the data's folder,
    #: if it is there.
    published: str | None = None
    #: The number of cells at the edge of a limited area that a rollout takes from the data at every step.
    rim: NonNegativeInt = 0
    #: Whether the model is told the time of day and the time of year.
    calendar: bool = True
    #: Whether sites are forecast together, as a network of stations that inform each other. See docs/points.md.
    as_points: bool = False
    #: Whether the model is told which site a sample is from. With `null`, a model with summaries is told if there are
    #: several sites and validation has the same ones as training.
    identify_sites: bool | None = False
    #: Only the forecasts that start at these hours of the day are scored, as in `[0,12]`. `null` scores all.
    start_hours: list[Annotated[int, Field(ge=0, lt=24)]] | None = None
    #: How the data is divided into training, validation and test. By default each site's record is divided in time
    #: order, as 70 : 15 : 15. See docs/splits.md.
    split: SplitSettings = SplitSettings()
    #: The number of samples in a batch, which all devices share. `null` is 32, or fewer for large maps, or more for a
    #: model with summaries.
    batch_size: PositiveInt | None = None
    #: The number of processes that prepare batches. `null` is none on a CPU, and up to four for a GPU.
    workers: NonNegativeInt | None = None
    #: Train on tiles of this many `[rows,columns]` in place of whole maps. See docs/large-data.md.
    tile: Pair | None = None
    #: The folder for decoded data. `null` is `$HYBRIDCAST_CACHE`, or else your user's cache folder.
    cache: str | None = None
    #: The disk space, in GB, that the cache must leave free.
    keep_free_gb: NonNegativeFloat = 1.0
    #: The size limit of the cache, in GB. Beyond it, the entries that were least recently used are dropped. `null`
    #: keeps the last limit that was given, which is 50 at first.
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
