"""What a baseline declares, and how the baselines of this package are found."""

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, TypeVar

import torch

from hybridcast.data.batches import Batch
from hybridcast.data.samples import SampleInfo
from hybridcast.data.store import ArrayStore
from hybridcast.io.collection import Collection
from hybridcast.tasks import baselines
from hybridcast.tasks.model import Model, Prediction

if TYPE_CHECKING:
    from hybridcast.tasks.window import WindowTask


class Baseline:
    """A simple method that a model is scored beside, with the name, words and colour by which it is presented."""

    name: str
    description: ClassVar[str]  # The report's words after its name, such as "repeats the last value seen".
    order: ClassVar[int]  # Baselines are listed from the lowest to the highest.
    colour: ClassVar[str] = "#56b4e9"


class WindowBaseline(Baseline, Model):
    """A baseline for maps or sites. Its `predict` gives NaN where it has nothing to go on."""

    # Whether it only adds a spread to the model's own forecast, and so is compared by its distribution alone.
    spread_only: ClassVar[bool] = False
    # Whether it reads the future forcings, and so is run on each member of an ensemble of weather.
    reads_weather: ClassVar[bool] = False

    def __init__(self, model: Model, store: ArrayStore) -> None:
        self.model, self.info, self.settings = model, model.info, model.settings
        self.prepare(store, training=False)

    def prepare(self, store: ArrayStore, training: bool) -> None:
        self.store = store

    @property
    def tasks(self) -> list["WindowTask"]:
        return self.model.tasks

    @classmethod
    def suits(cls, model: Model, store: ArrayStore) -> bool:
        """Tell whether this baseline can be scored beside the model on this data."""
        return True

    @classmethod
    def fit(cls, task: "WindowTask", store: ArrayStore, batches: Callable[[str], Iterable[Batch]]) -> bool:
        """Fit on the `batches` of a split after training. Return whether the task has more to store as a result.

        Only the task is saved, so a further fitted value changes the checkpoint's format.
        """
        return False

    def predict_beside(self, batch: Batch, model: Prediction, climatology: Prediction) -> Prediction:
        """Return the prediction that is scored, in which the climatology stands in for missing values."""
        prediction = model.parts.get(self.name) or self.predict(batch)
        values = torch.where(prediction.values.isnan(), climatology.values, prediction.values)
        return replace(prediction, values=values)

    def warn(self, split: str) -> None:
        """Log what a reader should know about this baseline's scores, once a split has been scored."""


class SampleBaseline(Baseline):
    """A baseline for classifying or translating."""

    def __init__(self, info: SampleInfo) -> None:
        self.info = info

    @classmethod
    def suits(cls, info: SampleInfo) -> bool:
        raise NotImplementedError

    def answers(self, samples: Collection) -> list[str]:
        """Return a class, or a translation, for each sample."""
        raise NotImplementedError


B = TypeVar("B", bound=Baseline)


def baseline_classes(base: type[B]) -> dict[str, type[B]]:
    """Return the named subclasses of `base` that this package's modules define, by name and in their order."""
    found: dict[str, type[B]] = {}
    for listed in pkgutil.iter_modules(baselines.__path__, f"{baselines.__name__}."):
        for _, each in inspect.getmembers(importlib.import_module(listed.name), inspect.isclass):
            if each.__module__ == listed.name and issubclass(each, base) and "name" in vars(each):
                if each.name in found:
                    raise ValueError(f"{listed.name} declares a second baseline called {each.name}. Rename one.")
                found[each.name] = each
    return {each.name: each for each in sorted(found.values(), key=lambda each: each.order)}


def spread_only_baselines() -> list[str]:
    """Name the baselines that are compared by their distributions alone."""
    return [name for name, each in baseline_classes(WindowBaseline).items() if each.spread_only]


def describe_baselines(base: type[Baseline], names: Iterable[str]) -> str:
    """Say in one sentence what these baselines are. Names of the user's forecast files are left out."""
    classes = baseline_classes(base)
    meanings = [f"“{name}” {classes[name].description}" for name in names if name in classes]
    return f"Of the baselines, {'; '.join(meanings)}."
