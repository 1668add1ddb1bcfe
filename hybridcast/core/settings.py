"""A run's settings, checked after Hydra has composed them.

The presets in conf/ hold the values that users get. The defaults here are what a stored checkpoint means by a key that
it lacks, so a new key's default must keep the earlier behaviour.

A `#:` comment above a key is its description in docs/reference/, which `python -m scripts.reference` writes.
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
from hybridcast.core.physics_settings import PhysicsSettings
from hybridcast.core.sections import CodeSection, Names, OpenSection, Section, as_list, is_own_code

HYBRID, AUTO = "hybrid", "auto"
LEVELLED = ("vit", "unet")  # The kinds of network that take `model.levels`.
LIMITS = ("max_steps", "max_epochs", "max_time")  # The `trainer.*` keys that end a run.
MAX_MEMBERS = 10_000  # More is a mistake, which would otherwise fill the memory.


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

    #: The kind of model. Each `model=` preset sets it. Your own network is written as `module.Class`.
    kind: str
    #: The number of members of an ensemble. With more than one, the network is given noise and trains on the fair CRPS.
    members: Annotated[PositiveInt, Field(le=MAX_MEMBERS)] = 1
    #: Whether a network on sites reads summaries of its window, such as long means, in place of every step. Sizes that
    #: are `null` then follow from the data. See docs/configuration.md.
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
    #: The loss: `mse`, `mae`, `huber`, `nse`, `nse_huber`, `nse_window`, `kge`, `quantile`, or your own
    #: `module.function`. With `data.forecasts` the default is `auto`, which takes `quantile` for post-processing.
    kind: Annotated[str, _own_code_or(*LOSSES, "quantile", AUTO)] = "mse"
    #: Another loss for single targets, as in `loss.kinds.rain=mae`.
    kinds: dict[str, Annotated[str, _own_code_or(*LOSSES)]] = {}
    #: The weight of single targets in the loss, as in `loss.weights.t2m=2`. The others have a weight of 1.
    weights: dict[str, NonNegativeFloat] = {}
    #: The levels that `loss.kind=quantile` predicts. They must rise, and include 0.5.
    quantiles: list[Annotated[float, Field(gt=0, lt=1)]] = [0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95]

    @model_validator(mode="after")
    def _check_quantiles(self) -> Self:
        if self.kind == "quantile" and self.kinds:
            raise ValueError("kind=quantile holds for every target, so leave loss.kinds out")
        if 0.5 not in self.quantiles[1:-1] or self.quantiles != sorted(set(self.quantiles)):
            raise ValueError(f"quantiles={self.quantiles} must rise, and have 0.5 between others, as [0.05,0.5,0.95]")
        return self


class EnsembleSettings(Section):
    #: The share of the run that trains without noise, on `loss.kind`.
    start: Annotated[float, Field(ge=0, lt=1)] = 0.5
    #: The number of members that are drawn for each training sample.
    samples: Annotated[int, Field(ge=2, le=MAX_MEMBERS)] = 4
    #: The factor on the learning rate in the stage with noise.
    lr_factor: PositiveFloat = 0.3
    #: What `rollout.start` is in the stage with noise. `null` leaves it as it was.
    rollout_start: Share | None = None
    #: On maps, the weight of a further CRPS on the differences between nearby cells, which keeps the members' small
    #: scales realistic.
    detail: NonNegativeFloat = 0.0
    #: On maps, whether to scale the members' spread after training until it matches the error on validation.
    inflate: bool = False


class OptimizerSettings(CodeSection):
    #: The optimiser. `muon` trains the large matrices with Muon and the other weights with AdamW, and `adamw` trains
    #: all with AdamW. Any other is named by its class, such as `torch.optim.SGD`.
    kind: Annotated[str, _own_code_or("muon", "adamw")] = "muon"
    #: The peak learning rate.
    lr: PositiveFloat = 4e-3
    #: The weight decay of matrices and convolution kernels. For optimisers other than Muon and AdamW, the default is 0.
    weight_decay: NonNegativeFloat = 0.1
    #: The share of the run over which the learning rate rises to its peak.
    warmup: Share = 0.03
    #: The share at the end of the run over which the learning rate falls to zero.
    decay: Share = 0.7
    #: Validate and keep a running average of the weights, whose memory is this share of the steps so far. 0 switches it
    #: off.
    averaging: Share = 0.0


class ReplacementSettings(CodeSection):
    """Code that takes the place of a built-in part. Without a kind, the built-in part stays."""

    #: The class, written as `module.Class`. `null` keeps the built-in behaviour.
    kind: Annotated[str, _own_code_or()] | None = None


class RolloutSettings(Section):
    #: The length of the rollouts in training. With 1, the model trains on single steps alone.
    steps: PositiveInt = 1
    #: The share of the run that trains on single steps, before the rollouts begin.
    start: Share = 0.8
    #: The length of the rollouts in the last fifth of that stage. No rollout is longer than `data.horizon`.
    longest: PositiveInt = 1
    #: In a forecast that is longer than training's rollouts, a drift from the normals is taken back over this many
    #: steps. `null` switches that off.
    relaxation: Annotated[float, Field(ge=2)] | None = None
    #: The variables whose area mean is kept at every step, as in `rollout.conserve.msl=mean`. `mean` adds the same
    #: amount to every cell, and `total` multiplies every cell.
    conserve: dict[str, Literal["mean", "total"] | None] = {}

    @property
    def most(self) -> int:
        """Return the number of steps in training's longest rollout."""
        return max(self.steps, self.longest) if self.steps > 1 else 1


class EarlyStoppingSettings(Section):
    #: Stop after this many validations without improvement. A run validates about ten times. `null` never stops early.
    patience: PositiveInt | None = None
    #: The smallest fall in the validation loss that counts as an improvement.
    min_delta: NonNegativeFloat = 0.0


class Settings(Section):
    #: These keys say which files to read, what each variable is for, and how the record is cut into samples. The keys
    #: of each file format are in docs/reference/sources.md.
    data: DataSettings
    #: Every model has these keys. See docs/models.md.
    model: ModelSettings
    #: These keys describe the process model of `model=hybrid`. See docs/hybrid.md.
    physics: PhysicsSettings = PhysicsSettings()
    #: These keys choose what training minimises. A loss of your own takes its arguments here too, each with a plus
    #: sign.
    loss: LossSettings = LossSettings()
    #: These keys choose the optimiser and its schedule. A class that you name takes its arguments here too, each with a
    #: plus sign, as in `+optimizer.momentum=0.9`.
    optimizer: OptimizerSettings = OptimizerSettings()
    #: A scheduler from `torch.optim.lr_scheduler` can replace `optimizer.warmup` and `optimizer.decay`. Its arguments
    #: take a plus sign, as in `+scheduler.step_size=500`. See docs/extending.md.
    scheduler: ReplacementSettings = ReplacementSettings()
    #: A LightningModule of your own can replace the built-in one. Its arguments take a plus sign. See
    #: docs/extending.md.
    task: ReplacementSettings = ReplacementSettings()
    #: In a rollout, a model of maps forecasts step by step from its own output. These keys are for `model=vit` and
    #: `model=unet`. See docs/map-models.md.
    rollout: RolloutSettings = RolloutSettings()
    #: These keys say how a model with several `model.members` is trained.
    ensemble: EnsembleSettings = EnsembleSettings()
    #: A run can end as soon as the validation loss stops falling. It keeps its best weights either way.
    early_stopping: EarlyStoppingSettings = EarlyStoppingSettings()
    #: These keys are arguments of Lightning's `Trainer`. Any other of its arguments takes a plus sign, as in
    #: `+trainer.overfit_batches=1`, and so does `+trainer.callbacks`. See docs/training.md.
    trainer: dict[str, Any] = {}
    #: The `logger=` preset chooses where the curves and scores are sent, beside the run's folder. See docs/training.md.
    logger: dict[str, Any] = {"kind": "csv"}
    #: Whether to compile the network with `torch.compile`. `auto` compiles the runs that are long enough to gain by it.
    #: See docs/speed.md.
    compile: bool | Literal["auto"] = "auto"
    #: Whether to recompute each block's activations in the backward pass. That saves memory, for about a third more
    #: arithmetic.
    recompute: bool = False
    #: The baselines that are fitted on the model's own inputs and scored beside it. `[]` fits none. See
    #: docs/baselines.md.
    rivals: Annotated[list[Literal[RivalName, "process_by_site"]], BeforeValidator(as_list)] = []
    #: Whether to write `report.html` and its figures.
    report: bool = True
    #: The seed of all random numbers. The same seed gives the same scores on the same CPU. The splits don't depend on
    #: it.
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    #: The folder of a run to continue, with that run's own settings.
    resume: str | None = None
    #: The longest time between two saves of `last.ckpt`, from which a run is resumed.
    checkpoint_minutes: PositiveFloat = 5.0
    #: A checkpoint or a run's folder whose weights this run starts from. See docs/fine-tuning.md.
    init_from: str | None = None
    #: The parts of the network that keep their weights, such as `[embedding,encoder]`.
    freeze: Names = []
    #: Whether a checkpoint or a run's folder may import the code of your own that it names. Set it only for files whose
    #: origin you know.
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
