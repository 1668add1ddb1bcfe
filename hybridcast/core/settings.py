"""A run's settings, checked after Hydra has composed them.

The presets in conf/ hold the values that users get. The defaults here are what a stored checkpoint means by a key that
it lacks, so a new key's default must keep the earlier behaviour.
"""

# ruff: noqa: RUF012 (pydantic copies the default of a field)
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from hybridcast.core.cache import Cache
from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.core.sections import CodeSection, OpenSection, Section, is_own_code

HYBRID, AUTO = "hybrid", "auto"
LIMITS = ("max_steps", "max_epochs", "max_time")  # The `trainer.*` keys that end a run.
# Numbers beyond these are mistakes, which would otherwise stall a run or fill the memory.
MAX_STEPS, MAX_MEMBERS = 1_000_000, 10_000


def as_list(value: Any) -> Any:
    if value is None:
        return []
    return value if isinstance(value, list | tuple) else [value]


def _as_period(value: Any) -> Any:
    """Read [first,last], or a single date, such as a year, that stands for all of itself."""
    dates = as_list(value)
    if len(dates) not in (1, 2):
        raise ValueError("give [first,last], such as [1980,2021] or [1980-01-01,2021-06-30]")
    return [str(dates[0]), str(dates[-1])]


def _as_pair(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value, value]


def _rising(bounds: tuple[float | None, float | None]) -> tuple[float | None, float | None]:
    if bounds[0] is not None and bounds[1] is not None and bounds[0] >= bounds[1]:
        raise ValueError("give [lower,upper], such as [0,1] or [0,null]")
    return bounds


def _odd(side: int) -> int:
    if side % 2 == 0:
        raise ValueError("a square around a cell has an odd side")
    return side


def _own_code_or(*built_in: str) -> AfterValidator:
    def check(kind: str) -> str:
        if kind not in built_in and not is_own_code(kind):
            others = f"{', '.join(built_in)}, or " if built_in else ""
            raise ValueError(f"it should be {others}code that is written as module.name")
        return kind

    return AfterValidator(check)


Names = Annotated[list[str], BeforeValidator(as_list)]
Period = Annotated[tuple[str, str], BeforeValidator(_as_period)]
Pair = Annotated[tuple[PositiveInt, PositiveInt], BeforeValidator(_as_pair)]
Share = Annotated[float, Field(ge=0, le=1)]
Coarsening = Literal["instant", "mean", "sum"]
TransformName = Literal["log", "sqrt"]
RivalName = Literal["linear", "trees"]
RIVAL_NAMES = get_args(RivalName)
LOSSES = ("mse", "mae", "huber", "nse", "nse_huber", "kge")


class SplitSettings(Section):
    train: Period | None = None
    val: Period | None = None
    test: Period | None = None
    by: Literal["time", "site"] | None = None
    folds: Annotated[int, Field(ge=2)] | None = None
    fold: NonNegativeInt = 0

    @model_validator(mode="after")
    def _check_folds(self) -> Self:
        if self.folds and self.by == "time":
            raise ValueError("folds divide sites, so they need data.split.by=site")
        if self.fold >= (self.folds or 1):
            raise ValueError(f"fold={self.fold} counts from 0 and must be less than data.split.folds={self.folds}")
        return self


class QualityRule(Section):
    """A rule that keeps a value only where the variable `flag` lies from `min` to `max`."""

    flag: str
    min: float | None = None
    max: float | None = None


class SeriesSettings(OpenSection):
    """Where the targets of a run on maps come from, if they are series. Further keys say how to read the `path`."""

    path: Names = []
    points: dict[str, tuple[float, float]] = {}

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str | list) else value

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if bool(self.path) == bool(self.points):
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


class DataSettings(OpenSection):
    """What to read and how to cut it into windows. Further keys are the source's own arguments."""

    source: str
    path: Names = []
    targets: Names = []
    diagnostics: Names = []
    inputs: Names = []
    forcings: Names = []
    statics: Names = []
    series: SeriesSettings | None = None
    coarse: CoarseSettings | None = None
    names: dict[str, str] = {}
    history: Annotated[PositiveInt, Field(le=MAX_STEPS)]
    horizon: Annotated[NonNegativeInt, Field(le=MAX_STEPS)]
    warmup: NonNegativeInt | None = None
    step: str | None = None
    finest_step: str | None = None
    coarsen: dict[str, Coarsening] = {}
    accumulation: dict[str, str | None] = {}
    quality: dict[str, QualityRule | None] = {}
    transform: dict[str, TransformName | None] = {}
    bounds: dict[str, Annotated[tuple[float | None, float | None], AfterValidator(_rising)] | None] = {}
    direct: dict[str, bool] = {}
    thresholds: dict[str, Annotated[list[float], BeforeValidator(as_list)]] = {}
    neighbourhoods: Annotated[list[Annotated[PositiveInt, AfterValidator(_odd)]], BeforeValidator(as_list)] = [3, 9]
    rim: NonNegativeInt = 0
    calendar: bool = True
    identify_sites: bool | None = False
    start_hours: list[Annotated[int, Field(ge=0, lt=24)]] | None = None
    split: SplitSettings = SplitSettings()
    batch_size: PositiveInt | None = None
    workers: NonNegativeInt | None = None
    tile: Pair | None = None
    cache: str | None = None
    keep_free_gb: NonNegativeFloat = 1.0

    def open_cache(self) -> Cache:
        return Cache.at(self.cache, self.keep_free_gb)

    @model_validator(mode="after")
    def _check_job(self) -> Self:
        if self.coarse and (self.horizon or self.series):
            raise ValueError("data.coarse predicts maps from others of the same time, so it needs data.horizon=0")
        if self.rim and (not self.horizon or self.series):
            raise ValueError("data.rim is for a rollout of maps. Leave it out")
        return self


class ModelSettings(OpenSection):
    """Which network to train. Further keys are the network's own arguments."""

    kind: str
    members: Annotated[PositiveInt, Field(le=MAX_MEMBERS)] = 1
    summaries: bool = False


def whole_window_keys(model: Mapping[str, Any]) -> list[str]:
    """Name the keys of a `model` section that ask a network to read the whole window, which summaries take from it."""
    given = {key: bool(model.get(key)) for key in ("normalize", "independent", "shortcut")}
    given |= {"relative": model.get("relative") is not None, "readout": model.get("readout") not in (None, "steps")}
    return [key for key in given if given[key]]


class LossSettings(CodeSection):
    kind: Annotated[str, _own_code_or(*LOSSES, "quantile")] = "mse"
    kinds: dict[str, Annotated[str, _own_code_or(*LOSSES)]] = {}
    weights: dict[str, NonNegativeFloat] = {}
    quantiles: list[Annotated[float, Field(gt=0, lt=1)]] = [0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95]

    @model_validator(mode="after")
    def _check_quantiles(self) -> Self:
        if self.kind == "quantile" and self.kinds:
            raise ValueError("kind=quantile holds for every target, so leave loss.kinds out")
        if 0.5 not in self.quantiles[1:-1] or self.quantiles != sorted(set(self.quantiles)):
            raise ValueError(f"quantiles={self.quantiles} must rise, and have 0.5 between others, as [0.05,0.5,0.95]")
        return self


class EnsembleSettings(Section):
    start: Annotated[float, Field(ge=0, lt=1)] = 0.5
    samples: Annotated[int, Field(ge=2, le=MAX_MEMBERS)] = 4
    lr_factor: PositiveFloat = 0.3


class OptimizerSettings(CodeSection):
    kind: Annotated[str, _own_code_or("muon", "adamw")] = "muon"
    lr: PositiveFloat = 4e-3
    weight_decay: NonNegativeFloat = 0.1
    warmup: Share = 0.03
    decay: Share = 0.7
    averaging: Share = 0.0


class ReplacementSettings(CodeSection):
    """Code that takes the place of a built-in part. Without a kind, the built-in part stays."""

    kind: Annotated[str, _own_code_or()] | None = None


class RolloutSettings(Section):
    steps: PositiveInt = 1
    start: Share = 0.8
    longest: PositiveInt = 1

    @property
    def most(self) -> int:
        """Return the number of steps in training's longest rollout."""
        return max(self.steps, self.longest) if self.steps > 1 else 1


class EarlyStoppingSettings(Section):
    patience: PositiveInt | None = None
    min_delta: NonNegativeFloat = 0.0


class ParameterSettings(Section):
    """A parameter of the process model, whose own declaration fills in a default or a bound that is None."""

    kind: Literal["neural", "site", "global", "fixed"] = "global"  # `neural` has a value at each time step.
    default: float | None = None
    lower: float | None = None
    upper: float | None = None
    predictors: Names | None = None
    lr: PositiveFloat | None = None


class PenaltySettings(Section):
    kind: str
    of: str | None = None
    weight: NonNegativeFloat = 1.0
    lower: float | None = None
    upper: float | None = None


class PhysicsSettings(Section):
    kind: str | None = None
    variables: dict[str, Names] = {}
    units: dict[str, str] = {}
    parameters: dict[str, ParameterSettings] = {}
    predictors: Names | None = None
    lr: PositiveFloat = 0.05
    penalties: dict[str, PenaltySettings] = {}


class Settings(Section):
    data: DataSettings
    model: ModelSettings
    physics: PhysicsSettings = PhysicsSettings()
    loss: LossSettings = LossSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    scheduler: ReplacementSettings = ReplacementSettings()
    task: ReplacementSettings = ReplacementSettings()
    rollout: RolloutSettings = RolloutSettings()
    ensemble: EnsembleSettings = EnsembleSettings()
    early_stopping: EarlyStoppingSettings = EarlyStoppingSettings()
    trainer: dict[str, Any] = {}
    logger: dict[str, Any] = {"kind": "csv"}
    compile: bool | Literal["auto"] = "auto"
    recompute: bool = False
    rivals: Annotated[list[RivalName], BeforeValidator(as_list)] = []
    report: bool = True
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    resume: str | None = None
    checkpoint_minutes: PositiveFloat = 5.0
    init_from: str | None = None
    freeze: Names = []
    trust_checkpoint: bool = False


S = TypeVar("S", bound=BaseModel)


def parse(kind: type[S], values: dict[str, Any], prefix: str = "") -> S:
    """Check `values`, whose keys stand under `prefix` in the config, and name each fault by its key."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        faults = dict(_explain(kind, fault, prefix) for fault in reversed(error.errors()))
        raise UserError("\n".join(reversed(faults.values()))) from None


def _explain(kind: type[BaseModel], fault: Any, prefix: str) -> tuple[str, str]:
    # Pydantic adds the branch of a union that it tried to the location; follow only the steps that are keys.
    steps: list[str] = []
    section: Any = kind
    for step in fault["loc"]:
        if isinstance(section, type) and issubclass(section, BaseModel):
            if step not in section.model_fields:
                key = prefix + ".".join([*steps, str(step)])
                return key, f"There is no key {key}. {did_you_mean(str(step), section.model_fields)}"
            section = section.model_fields[step].annotation
        elif getattr(section, "__origin__", None) is dict:
            entry = get_args(section)[1]
            section = (get_args(entry) or [entry])[0]
        else:
            break
        steps.append(str(step))
    key = prefix + ".".join(steps)
    if fault["type"] == "missing" or fault["input"] is None:
        return key, f"{key} is needed. Add {key}=... to the command."
    if fault["type"] == "dict_type":
        return key, f"{key}={fault['input']}: it takes named entries, each given as {key}.NAME=VALUE."
    reason = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return key, f"{key}: {reason}." if isinstance(fault["input"], dict) else f"{key}={fault['input']}: {reason}."
