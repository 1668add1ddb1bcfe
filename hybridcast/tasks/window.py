"""What the tasks on windows of maps or sites share: scaling, members, and predicting in the files' units."""

import logging
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, TypeVar

import torch
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor, nn

from hybridcast.core.domain import Domain, Site
from hybridcast.core.errors import listing
from hybridcast.core.settings import Settings
from hybridcast.data.anomalies import as_anomalies, restored
from hybridcast.data.batches import Batch, Batches, batch_first
from hybridcast.data.info import DatasetInfo
from hybridcast.data.windows import WindowSpec
from hybridcast.scores.distributions import MEMBER, DistributionAxis
from hybridcast.tasks.anomalies import on_anomalies
from hybridcast.tasks.base import Task, without_tf32
from hybridcast.tasks.ensemble import Ensemble
from hybridcast.tasks.fit_loop import share_done, timers
from hybridcast.tasks.losses import Loss
from hybridcast.tasks.model import Model, Prediction, quantile_axis

log = logging.getLogger(__name__)
T = TypeVar("T")


class WindowTask(Task, Model):
    """A network with its data's scaling. A subclass calls `set_network`, and implements `predict_scaled` and `loss`."""

    # The data that it suits: where its inputs and its targets lie, and the kind of window.
    input_domain: ClassVar[type[Domain]] = Site
    output_domain: ClassVar[type[Domain]] = Site
    window_type: ClassVar[type] = WindowSpec
    info: DatasetInfo
    # (site + 1, lead, target): the validation RMSE of the deterministic forecast. The last site stands for all others.
    fitted_spread: Tensor | None

    def __init__(self, info: DatasetInfo, settings: Settings) -> None:
        super().__init__(info, settings)
        self.targets = info.scaler(info.roles.targets)
        self.statics = info.scaler(info.roles.statics)
        self.quantiles = tuple(settings.loss.quantiles) if settings.loss.kind == "quantile" else ()
        if self.quantiles:
            self.distribution_axis = quantile_axis(info, self.quantiles)
        self.register_buffer("fitted_spread", None)

    @classmethod
    def suits(cls, info: Any, settings: Settings) -> bool:
        return (
            isinstance(info, DatasetInfo)
            and isinstance(info.source.domain, cls.input_domain)
            and isinstance(info.domain, cls.output_domain)
            and isinstance(info.window, cls.window_type)
        )

    def set_network(self, network: nn.Module) -> None:
        """Take the network, and make an ensemble of it if `model.members` asks for one."""
        self.network = network
        if (members := self.settings.model.members) > 1:
            self.ensemble = Ensemble(network, members, self.settings.ensemble, self.settings.seed)
            self.distribution_axis = DistributionAxis(MEMBER, tuple(range(members)))
        if self.distribution_axis:
            self.make_room_for_spread()

    def make_room_for_spread(self) -> None:
        shape = len(self.info.sites) + 1, self.info.window.lead_count, len(self.targets.mean)
        self.fitted_spread = torch.full(shape, torch.nan)

    @property
    def tasks(self) -> list["WindowTask"]:
        return [self]

    def calibrate(self, train: Batches) -> None:
        """Fit the scales and regressions that the network needs, before it trains on these batches."""

    def fit_inflation(self, validation: Iterable[Batch]) -> bool:
        """Fit the trained members' spread to their errors on these batches, and tell whether anything was fitted."""
        return False

    @property
    def summarised_steps(self) -> int:
        """The number of steps at a window's start that have no tokens, and reach the network only in summaries."""
        return 0

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        """Train on the batch. In the stage with forecast weather, the datamodule supplies another batch instead."""
        trainer = self.trainer
        if self.awaits_forecasts is False:
            place = trainer.fit_loop.total_batch_idx, trainer.global_rank, trainer.world_size
            later = trainer.datamodule.later_batch(*place)
            batch = self.on_device(trainer.precision_plugin.convert_input(later))
        return super().training_step(batch, batch_idx)

    @property
    def awaits_forecasts(self) -> bool | None:
        datamodule, settings = getattr(self.trainer, "datamodule", None), self.settings.data.forecasts
        if not settings or not getattr(datamodule, "later_batches", None) or settings.observed_share == 1:
            return None
        share = share_done(self.trainer)
        return (self.trainer.strategy.broadcast(share) if timers(self.trainer) else share) < settings.observed_share

    def noise_steps(self, batch: Batch) -> int:
        """Count the noise vectors that a member's forecast takes."""
        return 1

    def sample_members(self, run: Callable[[], T], batch: Batch) -> list[T]:
        """Call `run` once, or once for each member that the loss samples. Each validation gets the same noise."""
        if self.ensemble is None or not self.uses_noise:
            return [run()]
        generator = None if self.training else torch.Generator().manual_seed(self.settings.seed)
        noise = self.ensemble.random_noise(self.noise_steps(batch), len(batch.site), generator)
        return self.ensemble.run_members(run, noise)

    @torch.no_grad()
    @without_tf32()
    @on_anomalies
    def predict(self, batch: Batch) -> Prediction:
        """Predict in float32, whatever training used, so that a checkpoint scores the same on any machine."""
        channels = self.realizations(self.on_device(batch)).cpu()
        targets, diagnostics = channels.tensor_split([len(self.info.roles.targets)], dim=3)
        named = dict(zip(self.diagnostics, diagnostics.unbind(3), strict=True))
        return Prediction.from_realizations(self.distribution_axis, targets, named)

    def predict_step(self, batch: Batch, index: int) -> Tensor:
        """Return the (batch, time, target, *space) forecast in the files' units, or a distribution's centre."""
        return restored(self.info, self.predict(as_anomalies(self.info, batch)).values, batch)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Give notice if a Trainer's `ckpt_path` brings weights that were trained with another scaling."""
        super().on_load_checkpoint(checkpoint)
        stored = checkpoint.get("hybridcast", {}).get("description", {}).get("statistics", {})
        rescaled = [
            name
            for name, ours in self.info.statistics.items()
            if name in stored
            and abs(stored[name]["mean"] - ours.mean) + abs(stored[name]["std"] - ours.std) > 1e-4 * ours.std
        ]
        if rescaled:
            log.warning(
                f"These weights were trained with another scaling of {listing(rescaled)}, and ckpt_path doesn't bring "
                "it along. Task.load_from_checkpoint and init_from do."
            )

    def on_device(self, batch: Batch) -> Batch:
        return move_data_to_device(batch, self.device)

    def realizations(self, batch: Batch) -> Tensor:
        """Return the (realization, batch, time, channel, *space) targets and diagnostics, in the files' units."""
        if self.ensemble is None:
            return batch_first(self(batch))[None]
        noise = self.ensemble.seeded_noise(self.noise_steps(batch), batch.coordinates.noise_keys)
        return torch.stack(self.ensemble.run_members(lambda: batch_first(self(batch)), noise))

    @torch.no_grad()
    @without_tf32()
    def first_stage_forecast(self, batch: Batch) -> Tensor | None:
        """Return the (batch, time, target, *space) forecast of an ensemble's first stage, if it had one."""
        if self.ensemble is None or self.ensemble.deterministic is None or not self.uses_noise:
            return None
        trained, self.network = self.network, self.ensemble.deterministic
        try:
            return restored(self.info, batch_first(self(self.on_device(as_anomalies(self.info, batch)))).cpu(), batch)
        finally:
            self.network = trained

    @property
    def training_horizon(self) -> int:
        """The number of future steps in a training window."""
        return self.info.window.future

    @property
    def starts_per_window(self) -> int:
        """The number of forecasts that the loss takes from one window."""
        return 1

    def build_loss(self, units: list[float]) -> Loss:
        """Build the loss for scaled targets that are then divided by `units`."""
        return Loss(self.settings.loss, *self.loss_terms(units))

    def loss_terms(self, units: list[float]) -> tuple[tuple[str, ...], list[float], Tensor]:
        """Return what any `Loss` needs to know of the targets: their names, zeros and deviations."""
        zeros = [-each.mean / each.std / unit for each, unit in zip(self.targets.statistics, units, strict=True)]
        return self.info.roles.targets, zeros, torch.from_numpy(self.info.site_spreads)

    def predict_scaled(self, batch: Batch) -> Tensor:
        """Return the scaled (batch, time, target, *space) targets over the batch's future."""
        raise NotImplementedError

    def sample_count(self, batch: Batch) -> int:
        return len(batch.site)

    def forward(self, batch: Batch) -> Tensor:
        """Return the targets in the files' units, laid out like the batch's `truth`.

        With `data.anomalies` it takes and gives anomalies, which the datamodule's batches hold.
        """
        return batch_first(self.unscaled(self.predict_scaled(batch), batch))

    def unscaled(self, scaled: Tensor, batch: Batch) -> Tensor:
        """Turn a batch's scaled (batch, time, target, *space) forecast into the files' units."""
        return self.targets.inverse(scaled)
