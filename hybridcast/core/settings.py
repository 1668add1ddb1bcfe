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
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.core.sections import CodeSection, Names, OpenSection, Section, as_list, is_own_code

HYBRID, AUTO = "hybrid", "auto"
LEVELLED = ("vit", "unet")  # The kinds of network that take `model.levels`.
LIMITS = ("max_steps", "max_epochs", "max_time")  # The `trainer.*` keys that end a run.
MAX_MEMBERS, MAX_COMPONENTS = 10_000, 256  # More is a mistake, which would otherwise fill the memory.


def _own_code_or(*built_in: str) -> AfterValidator:
    def check(kind: str) -> str:
        if kind not in built_in and not is_own_code(kind):
            others = f"{', '.join(built_in)}, or " if built_in else ""
            raise ValueError(f"it should be {others}code that is written as module.name")
        return kind

    return AfterValidator(check)


Share = Annotated[float, Field(ge=0, le=1)]
RivalName = Literal["linear", "trees"]
RIVAL_NAMES = get_args(RivalName)
PROCESS_BY_SITE = "process_by_site"  # It is the rival of a hybrid, and unlike the others is no `model.kind`.
LOSSES = ("mse", "mae", "huber", "nse", "nse_huber", "nse_window", "kge")


class ModelSettings(OpenSection):
    """Which network to train. Further keys are the network's own arguments."""

    kind: str
    members: Annotated[PositiveInt, Field(le=MAX_MEMBERS)] = 1
    summaries: bool = False

    @property
    def has_normals(self) -> bool:
        """Whether `model.climatology` is on. For the user's own network, that key is an argument like any other."""
        return self.kind in LEVELLED and bool(self.options.get("climatology"))

    @property
    def has_levels(self) -> bool:
        """Whether it is a built-in network with convolutional levels, whose sizes follow from the data if null."""
        return self.kind in LEVELLED and self.options.get("levels", []) != []


def whole_window_keys(model: Mapping[str, Any]) -> list[str]:
    """Name the keys of a `model` section that ask a network to read the whole window, which summaries take from it."""
    given = {key: bool(model.get(key)) for key in ("normalize", "independent", "shortcut")}
    given |= {"relative": model.get("relative") is not None, "readout": model.get("readout") not in (None, "steps")}
    return [key for key in given if given[key]]


class LossSettings(CodeSection):
    kind: Annotated[str, _own_code_or(*LOSSES, "quantile", AUTO)] = "mse"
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
    rollout_start: Share | None = None
    detail: NonNegativeFloat = 0.0
    inflate: bool = False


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
    relaxation: Annotated[float, Field(ge=2)] | None = None
    conserve: dict[str, Literal["mean", "total"] | None] = {}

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
    components: Annotated[PositiveInt, Field(le=MAX_COMPONENTS)] = 1
    weights: dict[str, ParameterSettings] = {}  # By forcing: how the weights of its variables are learned.
    intervals: bool | Literal["auto"] = False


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
    rivals: Annotated[list[Literal[RivalName, "process_by_site"]], BeforeValidator(as_list)] = []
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
            if type(None) in get_args(section) and isinstance(get_args(section)[0], type):
                section = get_args(section)[0]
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
