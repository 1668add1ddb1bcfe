"""The tasks that classify images and documents, and translate sentences."""

import copy
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
import xarray as xr
from torch import Tensor

from hybridcast.core.errors import UserError
from hybridcast.core.settings import HYBRID, LossSettings, Settings
from hybridcast.core.terminal import progress_bar
from hybridcast.data.base import in_order
from hybridcast.data.sample_sources import sample_source
from hybridcast.data.samples import Examples, SampleInfo
from hybridcast.data.tokenizer import Tokenizer
from hybridcast.io.collection import Collection
from hybridcast.models.layouts import DocumentLayout, MapsToSeriesLayout, TranslationLayout
from hybridcast.models.text import PAD, mean_of_real
from hybridcast.tasks.base import Task, without_tf32
from hybridcast.tasks.baselines.base import SampleBaseline, baseline_classes
from hybridcast.tasks.networks import USAGES, NetworkFactory

# Without smoothing, the validation loss, which chooses the weights, rises while the accuracy is still improving.
LABEL_SMOOTHING = 0.1
INFERENCE_BATCH = 128


class SampleTask(Task):
    """A task on a collection of images or texts, each of which has a class or a translation as its answer."""

    source: ClassVar[str]  # The `data.source` that it suits.
    info: SampleInfo
    network: Any

    def __init__(self, info: SampleInfo, settings: Settings) -> None:
        super().__init__(info, settings)
        self.options = sample_source(settings.data).options
        if info.tokenizer is not None:
            self.tokenizer = Tokenizer(info.tokenizer, self.options.max_tokens)
        self.network = NetworkFactory(settings.model).build(self.layout())

    @classmethod
    def suits(cls, info: Any, settings: Settings) -> bool:
        return settings.data.source == cls.source

    @classmethod
    def check_settings(cls, settings: Settings) -> None:
        """Refuse a model or a loss that doesn't suit this task, before the data is read."""
        source = settings.data.source
        if settings.model.kind == HYBRID or settings.physics.kind:
            models = USAGES[cls.layout_type].models
            raise UserError(f"A process model takes site series. With data={source}, use {models}.")
        NetworkFactory(settings.model).require(cls.layout_type)
        if settings.model.members > 1 or settings.loss != LossSettings():
            raise UserError(f"data={source} trains one model on the cross-entropy. Leave model.members and loss.* out.")

    def layout(self) -> Any:
        """Return the layout that the network is built with."""
        raise NotImplementedError

    def inputs(self, samples: Collection) -> Tensor:
        """Return the network's inputs: (sample, token) ids of texts, or standardised (sample, band, y, x) images."""
        return self.tokenizer.encode(samples.names)

    def examples(self, samples: Collection) -> Examples:
        """Return the samples' inputs and answers as tensors."""
        raise NotImplementedError

    def without_network(self) -> "SampleTask":
        """Return a copy that can only make examples, and is small enough to be pickled for a loader's workers."""
        encoder = copy.copy(self)
        encoder._modules = {}
        return encoder

    def sample_count(self, batch: Examples) -> int:
        return len(batch.inputs)

    def answers(self, samples: Collection) -> list[str]:
        """Predict each sample's class or translation."""
        raise NotImplementedError

    def predictions(self, samples: Collection) -> xr.Dataset:
        """Return the variables that `predict` writes, along the dimension `sample`."""
        return xr.Dataset({"prediction": ("sample", np.array(self.answers(samples), object))})

    def encode(self, inputs: Tensor) -> Tensor:
        """Run as much of the network as it takes to pass the inputs through its encoder."""
        return self(inputs)

    def pool_features(self, outputs: Tensor, inputs: Tensor) -> Tensor:
        """Reduce (sample, block, token, channel) outputs to the features that are written: a text's mean token."""
        return mean_of_real(outputs.movedim(2, 1).flatten(2), inputs.cpu()).view_as(outputs[:, :, 0])

    def warn_of_cuts(self, samples: Collection) -> None:
        self.tokenizer.warn_of_cuts(samples.names)

    def baselines(self, samples: Collection) -> dict[str, list[str]]:
        """Return each baseline's answers by its name. The first is the plainest."""
        classes = baseline_classes(SampleBaseline).values()
        return {each.name: each(self.info).answers(samples) for each in classes if each.suits(self.info)}

    def log_probability(self, batch: Examples) -> Tensor:
        """Return the (batch,) log-probability that the model gives each example's answer."""
        raise NotImplementedError

    @torch.no_grad()
    @without_tf32()
    def map_batches(self, function: Callable[[Tensor], Any], samples: Collection) -> list[Any]:
        """Call `function` on batches of inputs, and list each sample's result. Texts of like length share a batch."""
        self.eval()
        order = np.argsort([len(name) for name in samples.names], kind="stable")
        results: list[Any] = []
        with progress_bar() as bar:
            for rows in bar.track(in_order(len(order), INFERENCE_BATCH), description="Predicting"):
                results.extend(function(self.inputs(samples[order[rows]]).to(self.device)))
        return [results[position] for position in np.argsort(order)]


class ClassificationTask(SampleTask):
    """A task that gives each sample one of `info.classes`."""

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the (batch, class) logits."""
        return self.network(inputs)

    def examples(self, samples: Collection) -> Examples:
        classes = pd.Index(self.info.classes).get_indexer(samples.labels)
        return Examples(self.inputs(samples), torch.tensor(classes))

    def loss(self, batch: Examples) -> Tensor:
        return F.cross_entropy(self(batch.inputs), batch.answers, label_smoothing=LABEL_SMOOTHING)

    def log_probability(self, batch: Examples) -> Tensor:
        return -F.cross_entropy(self(batch.inputs), batch.answers, reduction="none")

    def predict_step(self, batch: Examples, index: int) -> Tensor:
        """Return the (batch, class) probabilities, in the order of `info.classes`."""
        return self(batch.inputs).softmax(dim=1)

    def predictions(self, samples: Collection) -> xr.Dataset:
        classes = np.array(self.info.classes, object)
        chances = np.stack(self.map_batches(lambda inputs: self(inputs).softmax(dim=1).cpu().numpy(), samples))
        dataset = xr.Dataset({"probability": (("sample", "class"), chances)}, {"class": classes})
        return dataset.assign(prediction=("sample", classes[chances.argmax(axis=1)]))

    def answers(self, samples: Collection) -> list[str]:
        return self.predictions(samples)["prediction"].to_numpy().tolist()


class DocumentClassificationTask(ClassificationTask):
    """A classifier of texts."""

    source, layout_type = "documents", DocumentLayout

    def layout(self) -> Any:
        return DocumentLayout(len(self.tokenizer), self.options.max_tokens, len(self.info.classes))


class ImageClassificationTask(ClassificationTask):
    """A classifier of images with any number of bands."""

    compute_bound = True
    source, layout_type = "images", MapsToSeriesLayout

    def layout(self) -> Any:
        assert self.info.bands is not None
        bands, rows, columns = self.info.bands.shape
        return MapsToSeriesLayout(bands, 0, len(self.info.classes), 1, 1, (rows, columns))

    def inputs(self, samples: Collection) -> Tensor:
        return self.standardised(torch.from_numpy(samples.images().astype(np.float32)))

    def standardised(self, images: Tensor) -> Tensor:
        """Scale (sample, band, y, x) pixels as the network takes them. A missing one gets its band's mean."""
        bands = self.info.bands
        assert bands is not None
        mean, std = (torch.from_numpy(each.astype(np.float32))[:, None, None] for each in (bands.mean, bands.std))
        return ((images - mean) / std).nan_to_num(0.0, 0.0, 0.0)

    def pool_features(self, outputs: Tensor, inputs: Tensor) -> Tensor:
        return outputs

    def warn_of_cuts(self, samples: Collection) -> None:
        """Say nothing, since an image is never cut."""

    def forward(self, inputs: Tensor) -> Tensor:
        if self.training and self.options.augment:
            inputs = flip_randomly(inputs)
        return self.network(inputs[:, None], inputs.new_zeros(0, 1, len(inputs)))[:, 0].T


def flip_randomly(images: Tensor) -> Tensor:
    """Mirror each (band, y, x) image at random along both axes and, if it is square, along its diagonal."""
    flips: list[Callable[[Tensor], Tensor]] = [lambda x: x.flip(-1), lambda x: x.flip(-2)]
    if images.shape[-1] == images.shape[-2]:
        flips.append(lambda x: x.mT)
    for flip in flips:
        images = torch.where(torch.rand(len(images), 1, 1, 1, device=images.device) < 0.5, flip(images), images)
    return images


class TranslationTask(SampleTask):
    """A translator of sentences, which decodes greedily."""

    source, layout_type = "translation", TranslationLayout

    def layout(self) -> Any:
        return TranslationLayout(len(self.tokenizer), self.options.max_tokens)

    def examples(self, samples: Collection) -> Examples:
        return Examples(self.inputs(samples), self.tokenizer.encode(samples.labels))

    def loss(self, batch: Examples) -> Tensor:
        scores, answers = self.network(*batch).flatten(0, 1), batch.answers.flatten()
        return F.cross_entropy(scores, answers, ignore_index=PAD, label_smoothing=LABEL_SMOOTHING)

    def log_probability(self, batch: Examples) -> Tensor:
        return -F.cross_entropy(self.network(*batch).mT, batch.answers, ignore_index=PAD, reduction="none").sum(1)

    def encode(self, inputs: Tensor) -> Tensor:
        return self.network.read(inputs)

    def predict_step(self, batch: Examples, index: int) -> list[str]:
        return self.tokenizer.decode(self.network.greedy(batch.inputs))

    def answers(self, samples: Collection) -> list[str]:
        return self.map_batches(lambda inputs: self.tokenizer.decode(self.network.greedy(inputs)), samples)
