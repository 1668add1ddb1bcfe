"""The task that fills gaps."""

import logging
from collections.abc import Iterable
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hybridcast.core.settings import Settings
from hybridcast.data.batches import Batch, batch_first
from hybridcast.data.gaps.record import QUANTILES, GappyRecord
from hybridcast.data.gaps.window import GapFilling
from hybridcast.data.info import DatasetInfo
from hybridcast.data.store import ArrayStore, Index
from hybridcast.models.layouts import SeriesLayout
from hybridcast.models.series import copies_of
from hybridcast.tasks.gaps.correlation import Correlation, Errors
from hybridcast.tasks.gaps.features import BRIDGED, GUESSES, LINE, Features, GapFeatures
from hybridcast.tasks.gaps.trees import GuessForest
from hybridcast.tasks.model import Prediction, quantile_axis
from hybridcast.tasks.networks import NetworkFactory
from hybridcast.tasks.series import SiteIdentity
from hybridcast.tasks.window import WindowTask

log = logging.getLogger(__name__)
# Training starts with little weight on the guesses that follow a single measured value, and so its noise.
DISTRUST = 2.0
# The loss of the errors' sizes is weighted by this share of the fills' own loss.
SIZE_WEIGHT = 0.3
# A target with fewer than FEW_VALUES validation values gets a notice. With fewer than FEWEST_VALUES, it keeps its
# initial calibration.
FEW_VALUES, FEWEST_VALUES = 200, 20
# The prior of an even blend weighs as much as this many rows in which the network and the forest differ by a typical
# error.
EVEN_SHARE_ROWS = 100
# The prior of no share for the straight line weighs as much as NO_LINE_ROWS rows. The line's share fades with the
# distance from a measured value, over the fraction LINE_REACH of the reach.
NO_LINE_ROWS, LINE_REACH = 10, 0.1


class Parts(NamedTuple):
    """The scaled (batch, time, target) fills that are blended, and the absolute errors that the network expects."""

    network: Tensor
    forest: Tensor
    line: Tensor
    nearness: Tensor  # It is 1 beside a measured value, and 0 deep within a long gap, where a line says nothing.
    sizes: Tensor


class GapFillingTask(WindowTask):
    """The filling of gaps in the series of sites.

    A network that weighs first guesses at each step of a gap, corrects them, and says how wrong it expects to be.

    After training, validation blends it with a forest on the same features and with a straight line across the gap,
    and calibrates the quantiles.
    """

    window_type = GapFilling
    layout_type: ClassVar[type] = SeriesLayout
    doubts: Tensor  # (guess,)
    site_quantiles: Tensor  # (site, quantile, target): the distribution of each site in training.
    forest_share: Tensor  # (target,)
    line_share: Tensor  # (site + 1, target), of which the last is for unknown sites.
    multiples: Tensor  # (quantile, target): how many expected errors each quantile lies from the fill.
    deviation_per_width: Tensor  # (target,): the root-mean-square error, as a share of the interval's width.
    correlations: Tensor  # (target, 2, shape): the weights of each target's `Correlation`.

    def __init__(self, info: DatasetInfo, settings: Settings) -> None:
        super().__init__(info, settings)
        self.features, self.identity = GapFeatures(info), SiteIdentity(info, bool(settings.data.identify_sites))
        targets, statics = len(info.roles.targets), self.statics.feature_count + self.identity.count
        count, outputs = self.features.count, targets * (GUESSES + 2)
        layout = SeriesLayout(count, count, statics, outputs, history=0, horizon=info.window.length)
        self.set_network(NetworkFactory(settings.model).build(layout))
        self.loss_function = self.build_loss([1.0] * targets)
        self.quantiles = tuple(settings.loss.quantiles)
        self.distribution_axis = quantile_axis(info, self.quantiles)
        doubts = torch.zeros(GUESSES).index_fill(0, torch.tensor([LINE, BRIDGED]), DISTRUST)
        self.register_buffer("doubts", doubts, persistent=False)
        # Until validation says otherwise, the errors are Laplace's, as a flux's are (Richardson et al. 2006).
        levels = torch.tensor(self.quantiles)[:, None].repeat(1, targets)
        multiples = (0.5 - levels).sign() * (1 - 2 * (levels - 0.5).abs()).log()
        lower, upper = self.distribution_axis.distribution(multiples).interval
        self.register_buffer("site_quantiles", torch.full((len(info.sites), QUANTILES, targets), torch.nan))
        self.register_buffer("forest_share", torch.zeros(targets))
        self.register_buffer("line_share", torch.zeros(len(info.sites) + 1, targets))
        self.register_buffer("multiples", multiples)
        self.register_buffer("deviation_per_width", 2**0.5 / (upper - lower))
        self.register_buffer("correlations", torch.tensor(np.array([Correlation.cautious()] * targets)).float())
        self.register_load_state_dict_pre_hook(GapFillingTask.allow_no_line)

    def allow_no_line(self, state: dict[str, Tensor], prefix: str, *_: object) -> None:
        """Give the straight line no share if a checkpoint stores none."""
        state.setdefault(f"{prefix}line_share", torch.zeros_like(self.line_share))

    def prepare(self, store: ArrayStore, training: bool) -> None:
        """Remember the distribution of each site of training, or give it to a record of new data."""
        assert isinstance(store, GappyRecord)
        if not training:
            store.trained_quantiles = dict(zip(self.info.sites, self.site_quantiles.cpu().numpy(), strict=True))
        elif store.index.sites == self.info.sites:
            self.site_quantiles.copy_(torch.from_numpy(store.quantiles))

    def run_copies(self, batch: Batch, features: Features) -> tuple[Tensor, Tensor]:
        """Return each copy's scaled (copy, batch, time, target) fills, and the absolute errors that it expects."""
        values = batch_first(torch.cat([features.plain, features.derived], dim=2))
        statics = torch.cat([self.statics.features(batch_first(batch.statics)), self.identity(batch.site)], dim=2)
        outputs = [batch_first(each(values[:, :0], values, batch_first(statics))) for each in copies_of(self.network)]
        trust, correction, size = torch.stack(outputs).unflatten(3, (-1, GUESSES + 2)).split([GUESSES, 1, 1], dim=4)
        mixture = ((trust - self.doubts).softmax(dim=4) * features.guesses).sum(dim=4)
        fills = features.level + features.spread * (mixture + correction[..., 0] * features.roughness)
        return self.targets.bounded(fills.flatten(0, 1)).view_as(fills), (
            features.spread * features.roughness * size[..., 0].clamp(-6, 6).exp()
        )

    def loss(self, batch: Batch) -> Tensor:
        """Return the loss of the fills. In training, the loss of the expected errors adds a gradient but no value."""
        truth = self.targets(batch_first(batch.truth))
        fills, sizes = self.run_copies(batch, features := self.features(batch))
        if not self.training:
            return self.loss_function(fills.mean(dim=0), truth, batch.site)
        # A short gap has few values and small errors, and would hardly count beside the long ones.
        known = ~truth.isnan()
        weight = known.any(dim=2).sum(dim=1, keepdim=True).clamp_min(1).rsqrt()
        ease = (sizes.detach() / features.spread).mean(dim=(0, 3)).rsqrt()
        loss = torch.stack([self.loss_function(each, truth, batch.site, weight * ease) for each in fills]).mean()
        weights, errors = known * weight[..., None], (fills.detach() - truth.nan_to_num(0.0)).abs()
        laplace = (weights * (errors / sizes + sizes.log())).mean(dim=0).sum() / weights.sum().clamp_min(1e-9)
        return loss + SIZE_WEIGHT * loss.detach() * (laplace - laplace.detach())

    def parts(self, batch: Batch) -> Parts:
        features, forest = self.features(batch), self.rivals.get(GuessForest.name)
        fills, sizes = (each.mean(dim=0) for each in self.run_copies(batch, features))
        others = forest.predict_scaled(batch, features).to(fills) if isinstance(forest, GuessForest) else fills
        line = features.level + features.spread * features.guesses[..., LINE]
        nearness = (-(features.distance / (LINE_REACH * self.features.steps.start)).square()).exp()
        return Parts(fills, others, line, nearness, sizes)

    def _blend(self, parts: Parts, site: Tensor) -> Tensor:
        fills = parts.network.lerp(parts.forest, self.forest_share)
        return fills.lerp(parts.line, self.line_share[site, None] * parts.nearness)

    def predict_scaled(self, batch: Batch) -> Tensor:
        return self._blend(self.parts(batch), batch.site)

    def realizations(self, batch: Batch) -> Tensor:
        return self._quantiles(self.parts(batch), batch.site)

    def _quantiles(self, parts: Parts, site: Tensor) -> Tensor:
        fills = self._blend(parts, site)
        return torch.stack([self.targets.inverse(fills + multiple * parts.sizes) for multiple in self.multiples])

    def deviation(self, prediction: Prediction) -> Tensor:
        """Return the (batch, time, target) root-mean-square errors that a prediction's intervals stand for."""
        assert prediction.distribution is not None
        lower, upper = prediction.distribution.interval
        return (upper - lower) * self.deviation_per_width.cpu()

    def correlation(self, target: int) -> Correlation:
        return Correlation(*self.correlations[target].double().cpu().numpy())

    @torch.no_grad()
    def fit_errors(self, validation: Iterable[Batch], index: Index, gaps: np.ndarray) -> None:
        """Fit the blend, the quantiles and the correlations on validation's (gap, 2) rows of the `index`."""
        pieces, scored = [], []
        for batch in validation:
            windows, batch = batch.coordinates.windows, self.on_device(batch)
            pieces.append(torch.stack([batch_first(batch.truth), *self.parts(batch)])[:, windows.is_scored])
            scored.append(windows.future_rows[windows.is_scored])
        # From here on, each row is a window of one step.
        rows, (truth, *columns) = np.concatenate(scored), torch.cat(pieces, dim=1)[:, :, None]
        parts, site = Parts(*columns), torch.as_tensor(index.site_of[rows], dtype=torch.long, device=truth.device)
        counts = (~truth.isnan()).sum(dim=(0, 1)).cpu().numpy()
        for name, count in zip(self.info.roles.targets, counts, strict=True):
            if count < FEW_VALUES:
                log.warning(
                    f"The intervals of {name} rest on only {count} values of validation, and may be too narrow."
                )
        self._fit_shares(parts, site, scaled := self.targets(truth))
        relative = ((scaled - self._blend(parts, site)) / parts.sizes)[:, 0].cpu().numpy()
        levels, enough = np.array(self.quantiles), counts >= FEWEST_VALUES
        for target in np.flatnonzero(enough).tolist():
            known = relative[~np.isnan(relative[:, target]), target]
            # A new error falls outside the range of n others with a chance of 2 / (n + 1), and so for any quantile.
            multiples = np.quantile(known, levels, method="weibull")
            side = np.sign(levels - 0.5)  # The fill stays the middle quantile.
            self.multiples[:, target] = torch.from_numpy(side * (side * multiples).clip(min=0))
        prediction = Prediction.from_realizations(self.distribution_axis, self._quantiles(parts, site).cpu())
        errors, deviations = np.zeros((2, len(index.times), len(enough)))
        errors[rows] = (prediction.values - truth.cpu()).nan_to_num(0.0)[:, 0]
        deviations[rows] = self.deviation(prediction).masked_fill(truth.cpu().isnan(), 0.0)[:, 0]
        for target in np.flatnonzero(enough & deviations.any(axis=0)).tolist():
            factor = float(np.linalg.norm(errors[:, target]) / np.linalg.norm(deviations[:, target]))
            self.deviation_per_width[target] *= factor
            by_site = (
                Errors(errors[own, target], factor * deviations[own, target], gaps[of_site] - own.start)
                for position, own in enumerate(index.site_rows())
                if (of_site := index.site_of[gaps[:, 0]] == position).any()
            )
            self.correlations[target] = torch.tensor(np.array(Correlation.fit(by_site)))

    def _fit_shares(self, parts: Parts, site: Tensor, truth: Tensor) -> None:
        """Fit the forest's share, and then the line's at each site, since sites are measured more or less often."""
        apart = parts.forest - parts.network
        self.forest_share.copy_(_best_share(truth - parts.network, apart, parts.sizes, 0.5, EVEN_SHARE_ROWS))
        fills = parts.network.lerp(parts.forest, self.forest_share)
        errors, apart = truth - fills, (parts.line - fills) * parts.nearness
        self.line_share[:] = _best_share(errors, apart, parts.sizes, 0.0, NO_LINE_ROWS)
        for position in site.unique().tolist():
            own = site == position
            self.line_share[position] = _best_share(errors[own], apart[own], parts.sizes[own], 0.0, NO_LINE_ROWS)


def _best_share(errors: Tensor, apart: Tensor, sizes: Tensor, usual: float, usual_rows: int) -> Tensor:
    """Return the (target,) shares of `apart`, the difference to other fills, that best reduce the `errors`.

    The noisiest rows count for less. Where the errors say little about the share, it stays near the `usual` one.
    """
    apart, rows = apart.masked_fill(errors.isnan(), torch.nan), (0, 1)
    prior = usual_rows * (errors**2 / sizes).nanmean(dim=rows)
    share = ((errors * apart / sizes).nansum(dim=rows) + usual * prior) / ((apart**2 / sizes).nansum(dim=rows) + prior)
    return share.nan_to_num(usual).clamp(0, 1)
