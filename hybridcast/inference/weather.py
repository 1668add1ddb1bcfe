"""Running a model on a batch's weather, or on each member of an ensemble of weather forecasts."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from hybridcast.data.batches import Batch, as_tensor
from hybridcast.data.forecasts.streams import ForecastWeather
from hybridcast.data.store import ArrayStore
from hybridcast.scores.distributions import MEMBER, DistributionAxis, Members, Quantiles
from hybridcast.tasks.model import Model, Prediction

# In a mixture, each member's quantiles are represented by this many equally likely values.
MIXTURE_VALUES = 50


class Weather:
    """The weather of a batch that has a single member."""

    members = 1

    @staticmethod
    def of(store: ArrayStore) -> "Weather":
        """Return the store's weather. Post-processing reads the members itself, and so has a single one."""
        forecasts = store.forecasts
        if forecasts and not forecasts.targets and max(forecasts.members.values()) > 1:
            return EnsembleWeather(store)
        return Weather()

    def axis(self, model: Model) -> DistributionAxis | None:
        """Return the members or quantiles that a model's forecast has with this weather."""
        return model.distribution_axis

    def predict(self, predict: Callable[[Batch], Prediction], batch: Batch) -> Prediction:
        return predict(batch)


class EnsembleWeather(Weather):
    """An ensemble of forecasts of the forcings. Each member drives the model, and the results make one distribution."""

    def __init__(self, store: ArrayStore) -> None:
        self.stream = ForecastWeather(store)
        self.members = max(self.stream.forecasts.members.values())

    def axis(self, model: Model) -> DistributionAxis | None:
        own = model.distribution_axis
        if own and own.dimension != MEMBER:
            return own
        return DistributionAxis(MEMBER, tuple(range(max(self.members, len(own.labels) if own else 1))))

    def predict(self, predict: Callable[[Batch], Prediction], batch: Batch) -> Prediction:
        futures = self.stream.members(batch.coordinates.windows, self.members)
        return pooled([predict(batch._replace(future=as_tensor(future))) for future in futures])


def pooled(predictions: Sequence[Prediction]) -> Prediction:
    """Make one prediction of those for each member of the weather. Quantiles become those of their mixture."""
    first = predictions[0]
    parts = {name: pooled([each.parts[name] for each in predictions]) for name in first.parts}
    realizations = [each.realizations for each in predictions]
    diagnostics = {name: [each.diagnostics[name] for each in predictions] for name in first.diagnostics}
    if not isinstance(own := first.distribution, Quantiles):
        members = Members(_paired(realizations))
        paired = {name: _paired(each) for name, each in diagnostics.items()}
        return replace(first, values=members.centre, distribution=members, diagnostics=paired, parts=parts)
    mixture = Quantiles(_mixed(torch.stack(realizations), own.levels), own.levels)
    is_median = torch.equal(first.values, own.centre)  # Beside an ensemble, a rival gives its mean.
    centre = mixture.centre if is_median else torch.stack([each.values for each in predictions]).mean(0)
    means = {name: torch.stack(each).mean(0) for name, each in diagnostics.items()}
    return replace(first, values=centre, distribution=mixture, diagnostics=means, parts=parts)


def _paired(by_weather: Sequence[Tensor]) -> Tensor:
    """Pair the weather's members with the model's own (member, ...) in turn, until all of both are used."""
    weathers, own = len(by_weather), len(by_weather[0])
    return torch.stack([by_weather[member % weathers][member % own] for member in range(max(weathers, own))])


def _mixed(quantiles: Tensor, levels: tuple[float, ...]) -> Tensor:
    """Return the (level, ...) quantiles of a mixture of distributions, from their (member, level, ...) quantiles.

    Between and beyond its levels, each member's quantile function is taken to be linear in the quantiles of a normal
    distribution.
    """
    known = torch.special.ndtri(torch.tensor(levels))
    wanted = torch.special.ndtri((torch.arange(MIXTURE_VALUES) + 0.5) / MIXTURE_VALUES)
    above = torch.searchsorted(known, wanted).clamp(1, len(levels) - 1)
    shares = (wanted - known[above - 1]) / (known[above] - known[above - 1])
    values = quantiles[:, above - 1].lerp(quantiles[:, above], shares.reshape(-1, *[1] * (quantiles.ndim - 2)))
    ranked = values.flatten(0, 1).sort(dim=0).values
    mixed = ranked[[int(level * len(ranked)) for level in levels]]
    return mixed.clamp(quantiles.amin(0), quantiles.amax(0))
