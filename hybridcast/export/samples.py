"""The graphs of models without time: those of a table's rows, and classifiers of images."""

from typing import Any

import numpy as np
import torch

from hybridcast.data.scaling import Statistics
from hybridcast.export.graph import Graph, Port, Tensors, Trial, made_up
from hybridcast.export.variables import MISSING, describe_channels
from hybridcast.tasks.samples import ImageClassificationTask
from hybridcast.tasks.tables.task import TableTask


class TableGraph(Graph):
    """A model of a table, whose samples are rows."""

    def __init__(self, task: TableTask) -> None:
        super().__init__()
        self.task, self.info, roles = task, task.info, task.info.roles
        predictors, outputs = (describe_channels(names, self.info) for names in (roles.statics, roles.targets))
        outputs["channels"] += [{"name": name, **attributes} for name, attributes in task.diagnostics.items()]
        self.inputs = [Port("predictors", {"channel": len(roles.statics)}, "Each row's predictors.", predictors)]
        self.outputs = [Port("prediction", {"channel": len(outputs["channels"])}, "The values of predict.", outputs)]

    def compute(self, given: Tensors) -> Tensors:
        return {"prediction": self.task(given["predictors"])}

    def describe(self) -> dict[str, Any]:
        return {"missing_values": MISSING}

    def trial(self, samples: int) -> Trial:
        random, roles, statistics = np.random.default_rng(0), self.info.roles, self.info.statistics
        values = torch.stack([made_up(statistics[name], (samples,), random) for name in roles.statics], dim=1)
        deviations = [statistics[name].variance ** 0.5 for name in roles.targets] + [0.0] * len(self.task.diagnostics)
        expected = torch.from_numpy(self.task.outputs(values.numpy()))
        return Trial([{"predictors": values}], [expected], torch.tensor(deviations))


class ImageGraph(Graph):
    """A classifier of images."""

    def __init__(self, task: ImageClassificationTask) -> None:
        super().__init__()
        assert task.info.bands is not None
        self.task, self.bands, classes = task, task.info.bands, list(task.info.classes)
        sizes = dict(zip(("band", "y", "x"), self.bands.shape, strict=True))
        meaning = f"The pixels as the files hold them, which in training were {self.bands.dtype}, from the top row."
        self.inputs = [Port("images", sizes, meaning)]
        self.outputs = [Port("probability", {"class": len(classes)}, "Each class's probability.", {"classes": classes})]

    def compute(self, given: Tensors) -> Tensors:
        return {"probability": self.task(self.task.standardised(given["images"])).softmax(dim=1)}

    def describe(self) -> dict[str, Any]:
        return {"missing_values": MISSING}

    def trial(self, samples: int) -> Trial:
        random, shape = np.random.default_rng(0), (samples, *self.bands.shape[1:])
        bands = [Statistics(float(mean), float(std)) for mean, std in zip(self.bands.mean, self.bands.std, strict=True)]
        given = {"images": torch.stack([made_up(each, shape, random) for each in bands], dim=1)}
        return Trial([given], [self.compute(given)["probability"]], torch.ones(()))
