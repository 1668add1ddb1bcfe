"""What every task shares: the training step, the stages of a run, and the optimiser."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any, ClassVar, Self

import lightning
import numpy as np
import torch
from lightning.pytorch.plugins import HalfPrecision
from torch import Tensor, nn
from torch.optim.lr_scheduler import ReduceLROnPlateau

from hybridcast.core.errors import UserError
from hybridcast.core.registry import Trust, present_trust
from hybridcast.core.settings import Settings
from hybridcast.data.base import DataModule
from hybridcast.layers.convolutions import Convolution, TransposedConvolution
from hybridcast.models.series import copies_of, name_in_copy
from hybridcast.tasks.averaging import WeightAverage, has_averaging_callback
from hybridcast.tasks.ensemble import Ensemble
from hybridcast.tasks.fit_loop import ensure_limit, next_batch, settle_counters, share_done, timers
from hybridcast.tasks.optimizers import build_optimizer, build_scheduler, lr_factor
from hybridcast.tasks.rivals.base import Rival

# These parts of a network don't depend on the data. Muon trains their matrices, and fine-tuning always keeps them.
BODY = ("encoder.", "decoder.")
MONITOR = "val/loss"
CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


class Task(lightning.LightningModule):
    """The base of all LightningModules here: a network together with its loss, optimiser and schedule.

    Any Lightning Trainer therefore trains it as the command does. `hybridcast.make_task` makes one. It is built from
    the data's `info` and the run's `settings`, which a checkpoint stores, and its torch module is `network`.
    """

    # The class of layout that its network is built with. A hybrid model, which has several networks, has none.
    layout_type: ClassVar[Any] = None
    # Whether compiling and bfloat16 speed up this task's networks on a CPU. Both slow small networks down.
    compute_bound: bool = False
    # A resumed run keeps the optimiser groups that it began with, in which kernels may be among the biases.
    decays_kernels = True
    network: nn.Module

    def __init__(self, info: Any, settings: Settings) -> None:
        super().__init__()
        self.info, self.settings = info, settings
        # The code that only training needs is imported late, under the trust with which the task was built.
        self.trust = present_trust()
        self.progress = 0.0  # How much of the run's present stage is done, from 0 to 1.
        self.step_lr = 0.0  # The learning rate of the present step.
        self.step_loss: Tensor | float = 0.0  # The mean loss of the batches that the present step accumulates.
        self.logs_every_step = True  # Logging takes about a millisecond, but a callback may monitor any step.
        self.ensemble: Ensemble | None = None
        # An ensemble's average must not reach back into its first stage, which is trained without noise.
        last_stage = 1 - settings.ensemble.start if settings.model.members > 1 else 1
        self.average = WeightAverage(settings.optimizer.averaging * last_stage)
        self.rivals: dict[str, Rival] = {}  # Rivals are not among the weights, so fine-tuning doesn't inherit them.

    @classmethod
    def suits(cls, info: Any, settings: Settings) -> bool:
        """Tell whether this task can be trained on the data that `info` describes."""
        raise NotImplementedError

    def save_hyperparameters(self, *names: Any, ignore: Any = None, frame: Any = None, logger: bool = True) -> None:
        """Keep a subclass's own arguments in `hparams`. Checkpoints hold `info` and `settings` as plain data."""
        ignored = ["info", "settings", *([ignore] if isinstance(ignore, str) else ignore or [])]
        super().save_hyperparameters(*names, ignore=ignored, frame=frame or sys._getframe(1), logger=logger)

    @property
    def lr(self) -> float:
        """The peak learning rate, `optimizer.lr`, under the name by which Lightning's Tuner sets it."""
        return self.settings.optimizer.lr

    @lr.setter
    def lr(self, lr: float) -> None:
        optimizer = self.settings.optimizer.model_copy(update={"lr": lr})
        self.settings = self.settings.model_copy(update={"optimizer": optimizer})

    @property
    def curriculum(self) -> list[tuple[float, int]]:
        """The phases of training, each as the share of the run at which it ends and the length of its rollouts."""
        return [(1.0, 1)]

    def forward_passes_per_step(self, until: float = 1.0) -> float:
        """Count forward passes up to the fraction `until` of training, divided by its total steps."""
        passes, start = 0.0, 0.0
        for end, length in self.curriculum:
            passes += (min(end, until) - min(start, until)) * length
            start = end
        return passes

    @property
    def uses_noise(self) -> bool:
        """Whether training has reached the stage with noise, whose losses are not comparable with the earlier ones."""
        return self.ensemble is not None and bool(self.ensemble.started)

    @property
    def awaits_forecasts(self) -> bool | None:
        """Whether training's stage with forecast weather is yet to come, or None if it has no such stage."""
        return None

    def loss(self, batch: Any) -> Tensor:
        """Return the scalar loss of a batch. Override this to change the loss of both training and validation."""
        raise NotImplementedError

    def sample_count(self, batch: Any) -> int:
        raise NotImplementedError

    @lightning.LightningModule.trainer.setter  # type: ignore[attr-defined]
    def trainer(self, trainer: lightning.Trainer | None) -> None:
        if trainer is not None and isinstance(trainer.precision_plugin, HalfPrecision):
            raise UserError(
                f"Lightning's precision={trainer.precision} would round the data and its statistics too, which leaves "
                "a pressure in steps of up to 512 Pa. Give the Trainer precision=bf16-mixed."
            )
        # Before it calls any hook, Lightning puts 1000 epochs in the place of a missing limit.
        if trainer is not None and trainer.state.fn == "fit":
            ensure_limit(trainer, self.settings.trainer)
        lightning.LightningModule.trainer.fset(self, trainer)  # type: ignore[attr-defined]

    def on_train_start(self) -> None:
        if self.trainer.global_step:
            self.average.restore(self)
        else:  # A new Trainer starts from the weights as they are.
            self.average.reset()

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        """Seed the batch's random numbers, enter its stage of the run, and set its learning rate."""
        trainer = self.trainer
        reseed(self.device, self.settings.seed, trainer.fit_loop.total_batch_idx, trainer.global_rank)
        shares = share_done(trainer), share_done(trainer, steps_ahead=1)
        if timers(trainer):  # Each rank's clock differs, and all must take the same step.
            shares = trainer.strategy.broadcast(shares)
        self.progress, done_after = self.ensemble.enter_stage(self.network, *shares) if self.ensemble else shares
        groups = trainer.optimizers[0].param_groups
        # A scheduler may also come from a callback, and a subclass may build an optimiser of its own.
        scheduled = [] if trainer.lr_scheduler_configs else [group for group in groups if "peak_lr" in group]
        if not scheduled:
            self.step_lr = float(groups[0]["lr"])
            return
        factor = lr_factor(self.progress, done_after, self.settings.optimizer)
        if self.uses_noise:
            factor *= self.settings.ensemble.lr_factor
        for group in scheduled:
            group["lr"] = group["peak_lr"] * factor
        self.step_lr = self.lr * factor

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        loss = self.loss(batch)
        if self.ensemble and not self.uses_noise:  # DDP waits for every weight's gradient.
            loss = loss + 0 * sum(weight.sum() for weight in self.ensemble.noise.parameters())
        batches_per_step = self.trainer.accumulate_grad_batches
        earlier = self.step_loss if batch_idx % batches_per_step else 0.0
        self.step_loss = earlier + loss.detach() / batches_per_step
        mean_loss, every = self.step_loss, self.trainer.log_every_n_steps
        if every and (self.global_step + 1) % every == 0:  # Ranks wait for each other only at steps that are logged.
            mean_loss = self.trainer.strategy.reduce(mean_loss.clone())
        elif not self.logs_every_step:
            return loss
        self.log("train/loss", mean_loss, batch_size=self.sample_count(batch))
        # Lightning would copy a plain number to the GPU, which waits for the forward pass to end.
        self.log("train/lr", torch.tensor(self.step_lr), batch_size=self.sample_count(batch))
        return loss

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        self.update_average()
        # Lightning validates when asked to stop, but not on reaching a limit; the last weights are usually the best.
        if 0 < self.trainer.estimated_stepping_batches <= self.trainer.global_step:
            self.trainer.should_stop = True

    def update_average(self) -> None:
        """Take the latest step into the average of the weights, unless a callback keeps an average of its own."""
        if self.trainer.training and not has_averaging_callback(self.trainer):
            self.average.update(self, self.trainer.global_step)

    def on_train_end(self) -> None:
        self.average.apply(self)

    def on_validation_model_eval(self) -> None:
        """Swap in the averaged weights before any callback's validation hook. `on_validation_end` swaps them out."""
        super().on_validation_model_eval()
        self.average.apply(self)

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        self.log(MONITOR, self.loss(batch), batch_size=self.sample_count(batch))

    def test_step(self, batch: Any, batch_idx: int) -> None:
        self.log("test/loss", self.loss(batch), batch_size=self.sample_count(batch))

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Return the optimiser's groups of weights, each of which may have its own `lr` and `weight_decay`.

        Override this to add a group for any weights that a subclass keeps outside `network`.
        """
        return self.weight_groups(self.network)

    def weight_groups(self, network: nn.Module) -> list[dict[str, Any]]:
        """Group the weights. Matrices and convolution kernels decay; biases, norms and position tables don't."""
        weights = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
        tables = {name for name in weights if name_in_copy(network, name).startswith("position.")}
        matrices = {name for name, weight in weights.items() if weight.ndim == 2} - tables
        body = {name for name in matrices if name_in_copy(network, name).startswith(BODY)}
        layers = {f"{name}.weight": layer for name, layer in network.named_modules()}
        body |= {name for name in weights if isinstance(layers.get(name), Convolution | TransposedConvolution)}
        kernels = {name for name, layer in layers.items() if isinstance(layer, CONVOLUTIONS)}
        decaying = matrices | (kernels & weights.keys()) if self.decays_kernels else matrices
        groups: list[tuple[set[str], dict[str, Any]]] = [
            (body, {"orthogonal": self.settings.optimizer.kind == "muon"}),
            (decaying - body, {}),
            (weights.keys() - decaying, {"weight_decay": 0.0}),
        ]
        return [{"params": [weights[name] for name in sorted(names)], **options} for names, options in groups if names]

    def configure_optimizers(self) -> Any:
        dtype = torch.bfloat16 if self.trainer.precision.startswith("bf16") else torch.float32
        noise = [{"params": [*self.ensemble.noise.parameters()], "weight_decay": 0.0}] if self.ensemble else []
        with self.trust.granted():
            optimizer = build_optimizer(self.settings.optimizer, [*self.parameter_groups(), *noise], dtype)
            if not self.settings.scheduler.kind:
                return optimizer
            scheduler = build_scheduler(self.settings.scheduler, optimizer)
        scheduling = {"scheduler": scheduler, "interval": "step"}
        if isinstance(scheduler, ReduceLROnPlateau):
            if self.ensemble and self.settings.ensemble.start:
                raise UserError(
                    "ReduceLROnPlateau can't compare the losses of an ensemble's two stages. Choose another "
                    "scheduler.kind, or train the stages in two runs, the second with init_from and ensemble.start=0."
                )
            # Lightning would step this scheduler by batches or epochs. With these options it only saves the scheduler,
            # and `on_validation_end` steps it. The interval is the epoch because a run that resumes at an epoch's
            # start is at batch -1, where a step is due at any frequency of batches.
            scheduling |= {"monitor": MONITOR, "interval": "epoch", "frequency": sys.maxsize}
        return {"optimizer": optimizer, "lr_scheduler": scheduling}

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        try:
            super().lr_scheduler_step(scheduler, metric)
        except ValueError as error:  # OneCycleLR refuses to go beyond its total_steps.
            raise UserError(f"scheduler.kind={self.settings.scheduler.kind} can't go on: {error}.") from error

    def on_validation_end(self) -> None:
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
            self.average.restore(self)
            for config in self.trainer.lr_scheduler_configs:
                if isinstance(config.scheduler, ReduceLROnPlateau) and config.frequency == sys.maxsize:
                    config.scheduler.step(self.trainer.callback_metrics[MONITOR])

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        """Clip the gradients by the Trainer's options, or by the `trainer.*` settings where the Trainer has none."""
        if gradient_clip_val is None:
            gradient_clip_val = self.settings.trainer.get("gradient_clip_val")
        algorithm = gradient_clip_algorithm or self.settings.trainer.get("gradient_clip_algorithm")
        self.clip_gradients(optimizer, gradient_clip_val, algorithm)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: str | torch.device | None = None,
        *,
        weights_only: bool | None = True,
        trust_checkpoint: bool = False,
    ) -> Self:
        """Rebuild the task of a checkpoint, in training mode. To forecast with it, use `hybridcast.load` instead.

        Args:
            checkpoint_path: A checkpoint, or a run's folder.
            map_location: The device for the weights, by default the CPU.
            weights_only: It is ignored, because the file is always read as plain data.
            trust_checkpoint: Whether the checkpoint may import the code of your own that it names.
        """
        from hybridcast.tasks.checkpoint import load, locate

        task = Trust(stored=trust_checkpoint).call(load, locate(checkpoint_path), cls)
        for network, part in product(copies_of(task.network), task.settings.freeze):
            network.get_submodule(part).requires_grad_(False)
        return task.train().to(map_location or "cpu")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        from hybridcast.tasks.checkpoint import header

        checkpoint["hybridcast"] = header(self)
        if self._trainer is not None:  # Under ddp_spawn and ddp_fork, only the other processes have trained.
            settle_counters(self.trainer, checkpoint)
            self.update_average()  # A callback may save before the task's own `on_train_batch_end`.
        self.average.save(checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.average.load(checkpoint)
        if "loops" in checkpoint and isinstance(datamodule := self.trainer.datamodule, DataModule):
            datamodule.start = next_batch(checkpoint)
        # Version 0.1.0 grouped kernels with the biases, which shows in the sizes of the optimiser's groups.
        for state in checkpoint.get("optimizer_states", []):
            stored = [len(group["params"]) for group in state["param_groups"]]
            sizes = [len(group["params"]) for group in self.parameter_groups()]
            self.decays_kernels &= stored[: len(sizes)] == sizes


def reseed(device: torch.device, *keys: int) -> None:
    """Seed the CPU's and the device's generators. torch.manual_seed would also queue a call for each absent device."""
    seed = int(np.random.SeedSequence(keys).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


@contextmanager
def without_tf32() -> Iterator[None]:
    """Switch off TF32, which keeps 10 bits of a float32's 23, and is cuDNN's default for convolutions and LSTMs."""
    backends: Any = torch.backends
    operations = backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul
    before = [operation.fp32_precision for operation in operations]
    for operation in operations:
        operation.fp32_precision = "ieee"
    try:
        yield
    finally:
        for operation, precision in zip(operations, before, strict=True):
            operation.fp32_precision = precision
