"""The tasks that predict a table's targets from each row's predictors: a network, a rival, or a blend of them."""

from collections.abc import Callable, Mapping
from types import MappingProxyType

import numpy as np
import torch
from torch import Tensor, nn

from hybridcast.core.settings import RIVAL_NAMES, ModelSettings, Settings
from hybridcast.data.base import in_order
from hybridcast.data.tables.datamodule import TableDataModule
from hybridcast.data.tables.samples import Rows, TableInfo
from hybridcast.models.layouts import TableLayout
from hybridcast.models.tables import TableMLP
from hybridcast.tasks.base import Task, without_tf32
from hybridcast.tasks.blend.weights import SHRINKAGE, minimise_on_simplex
from hybridcast.tasks.losses import Loss
from hybridcast.tasks.networks import NetworkFactory
from hybridcast.tasks.rivals.task import WithoutNetwork
from hybridcast.tasks.tables.features import Extrapolation, Features
from hybridcast.tasks.tables.rivals import TableRival, fit_table_rival, fit_table_rivals

PREDICTED_AT_ONCE = 8192
MEAN = "mean"


class TableTask(Task):
    """A task on a table's rows. Its `outputs` are the targets, and then any `diagnostics`."""

    info: TableInfo
    rivals: dict[str, TableRival]  # type: ignore[assignment]
    diagnostics: Mapping[str, dict[str, str]] = MappingProxyType({})  # The attributes of each, by its name.
    # The penalty on a network's gates has this weight, divided by the root of the number of rows, as in a lasso.
    sparsity = 0.035

    def __init__(self, info: TableInfo, settings: Settings) -> None:
        super().__init__(info, settings)
        targets = info.roles.targets
        self.targets = info.scaler(targets)
        zeros = self.targets(torch.zeros(1, 1, len(targets))).flatten().tolist()
        self.loss_function = Loss(settings.loss, targets, zeros, torch.ones(1, len(targets)))

    @property
    def tasks(self) -> list["TableTask"]:
        return [self]

    @property
    def required(self) -> tuple[str, ...]:
        """The predictors without which a row can't be predicted. Any other may be missing."""
        return ()

    def sample_count(self, batch: Rows) -> int:
        return len(batch.values)

    def check_values(self, values: np.ndarray, training: bool) -> None:
        """Refuse (row, predictor) values that can't be right."""

    def forward(self, values: Tensor) -> Tensor:
        """Map (row, predictor) values to (row, output), both in the files' units."""
        raise NotImplementedError

    def predict_step(self, batch: Rows, index: int) -> Tensor:
        return self(batch.values)

    @torch.no_grad()
    @without_tf32()
    def in_batches(self, function: Callable[[Tensor], Tensor], values: np.ndarray) -> np.ndarray:
        self.eval()
        batches = (torch.from_numpy(values[rows]).to(self.device) for rows in in_order(len(values), PREDICTED_AT_ONCE))
        return torch.cat([function(batch).cpu() for batch in batches]).numpy()

    def outputs(self, values: np.ndarray) -> np.ndarray:
        """Map any number of (row, predictor) values to (row, output)."""
        return self.in_batches(self, values)

    def baselines(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Return each baseline's (row, target) predictions by its name."""
        rivals = {name: rival for name, rival in self.rivals.items() if name != self.settings.model.kind}
        means = np.broadcast_to(self.info.means, (len(values), len(self.info.means)))
        return {name: rival.predict(values) for name, rival in rivals.items()} | {MEAN: means}

    def fit_baselines(self, datamodule: TableDataModule) -> bool:
        """Fit the rivals that the settings name and that the task lacks. Return whether it has gained any."""
        lacking = [name for name in datamodule.settings.rivals if name not in self.rivals]
        fitted = fit_table_rivals(lacking, self.info, self.settings, datamodule.splits)
        self.rivals |= fitted
        return bool(fitted)

    def misfit(self, scaled: Tensor, truth: Tensor) -> Tensor:
        """Return the mean loss of (copy, row, target) scaled predictions, given the truth in the files' units."""
        truth = self.targets(truth[:, None]).repeat(len(scaled), 1, 1)
        return self.loss_function(scaled.reshape(truth.shape), truth, truth.new_zeros(len(truth), dtype=torch.long))

    def gate_penalty(self) -> Tensor | float:
        weight = self.sparsity / (self.info.sizes["train"] ** 0.5 * len(self.info.roles.targets))
        return weight * sum(each.penalty() for each in self.network.modules() if isinstance(each, TableMLP))


class FeatureNetwork(nn.Module):
    """A network on the features of some predictors. Its copies train separately, and are averaged in evaluation."""

    def __init__(self, factory: NetworkFactory, features: Features, outputs: int) -> None:
        super().__init__()
        self.features, self.network = features, factory.build(features.layout(outputs))

    def forward(self, values: Tensor) -> Tensor:
        """Map the (row, predictor) values of all predictors to (copy, row, output)."""
        outputs = self.network(self.features(values)).float()
        outputs = outputs.reshape(-1, *outputs.shape[-2:])
        return outputs if self.training else outputs.mean(0, keepdim=True)


class TableNetworkTask(TableTask):
    """A network that predicts all of a table's targets, each of which may have gaps."""

    layout_type = TableLayout

    def __init__(self, info: TableInfo, settings: Settings) -> None:
        super().__init__(info, settings)
        features = Features(info, info.roles.statics)
        self.network = FeatureNetwork(self.factory(settings.model), features, len(info.roles.targets))
        self.extrapolation = Extrapolation(info)

    @classmethod
    def factory(cls, model: ModelSettings) -> NetworkFactory:
        return NetworkFactory(model)

    def forward(self, values: Tensor) -> Tensor:
        scaled = self.network(values).mean(0) + self.extrapolation(values)
        return self.targets.inverse(scaled[:, None])[:, 0]

    def loss(self, batch: Rows) -> Tensor:
        misfit = self.misfit(self.targets.bounded(self.network(batch.values)), batch.truth)
        if not self.training:
            return misfit
        return with_gradient_of(misfit, self.gate_penalty())


def with_gradient_of(loss: Tensor, other: Tensor | float) -> Tensor:
    """Add the gradient of another term to a loss, and none of its value, so that the logged loss is the misfit."""
    return loss + (other - other.detach()) if isinstance(other, Tensor) else loss


class TableRivalTask(WithoutNetwork, TableTask):
    """`model=linear` or `model=trees` on the rows of a table."""

    def fit(self, datamodule: TableDataModule) -> None:
        name = self.settings.model.kind
        self.rivals[name] = fit_table_rival(name, self.info, self.settings, datamodule.splits)

    def forward(self, values: Tensor) -> Tensor:
        return torch.from_numpy(self.rivals[self.settings.model.kind].predict(values.cpu().numpy()))


class TableBlendTask(TableNetworkTask):
    """The task of `model=auto`: a perceptron and the rivals, with weights for each target that validation chooses."""

    PARTS = ("mlp", *RIVAL_NAMES)
    weights: Tensor  # (target, part). The network has all the weight until the rivals are fitted.

    def __init__(self, info: TableInfo, settings: Settings) -> None:
        super().__init__(info, settings)
        self.register_buffer("weights", torch.eye(len(self.PARTS))[0].repeat(len(info.roles.targets), 1))

    @classmethod
    def factory(cls, model: ModelSettings) -> NetworkFactory:
        options = {key: value for key, value in model.options.items() if key != "networks"}
        return NetworkFactory(ModelSettings(kind=cls.PARTS[0], **options))

    @property
    def present(self) -> list[int]:
        """The positions among `PARTS` of the network and of the rivals that have been fitted."""
        return [0, *(self.PARTS.index(name) for name in RIVAL_NAMES if name in self.rivals)]

    def parts(self, values: Tensor) -> Tensor:
        """Return the (row, target, part) predictions of the parts that are `present`."""
        rivals = (self.rivals[self.PARTS[part]].predict(values.cpu().numpy()) for part in self.present[1:])
        return torch.stack([super().forward(values), *map(values.new_tensor, rivals)], dim=2)

    def forward(self, values: Tensor) -> Tensor:
        return (self.parts(values) * self.weights[:, self.present]).sum(2)

    def fit_baselines(self, datamodule: TableDataModule) -> bool:
        """Fit the rivals, and then the weights. With few validation rows, the weights stay nearly equal."""
        super().fit_baselines(datamodule)
        val = datamodule.splits["val"]
        errors = torch.from_numpy(self.in_batches(self.parts, val.values) - val.truth[..., None]).double()
        counts = errors[..., :1].isfinite().sum(0).clamp_min(1)
        errors = (errors / self.targets.std.cpu()[:, None]).nan_to_num(0.0)
        products = torch.einsum("rtp,rtq->tpq", errors, errors)
        ridge = products.diagonal(dim1=1, dim2=2) * SHRINKAGE / counts + 1e-9
        self.weights.zero_()[:, self.present] = minimise_on_simplex(products + torch.diag_embed(ridge)).to(self.weights)
        return True
