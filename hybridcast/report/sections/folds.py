"""The folds of a cross-validation: their splits, their own scores and their losses."""

from collections.abc import Iterator
from itertools import islice

from hybridcast.data.folds import SPLITS
from hybridcast.data.splits import describe_division
from hybridcast.evaluation.folds import OutOfFoldEvaluation
from hybridcast.report.sections.base import Part, Table, Text
from hybridcast.report.sections.curves import Losses

MAX_CURVES = 6


class Folds(Losses):
    title = "Folds"
    evaluation: OutOfFoldEvaluation

    def suits(self) -> bool:
        return isinstance(self.evaluation, OutOfFoldEvaluation)

    def compute(self) -> Iterator[Part]:
        yield Text(
            f"{describe_division(self.task.settings.data.split)} Each fold has a model, statistics and baselines of "
            "its own, which predict its test split alone. The rest of this page scores those predictions together."
        )
        yield Table("Each fold by itself", *self.evaluation.fold_table(*SPLITS), words=(0, 1, 2, 3))
        if self.training_log is None:
            return
        for number, (folder, fold) in enumerate(islice(self.evaluation.folds.items(), MAX_CURVES)):
            for plate in self.plates(fold.task.tasks[0], folder / self.training_log.name, f"Loss of fold {number}"):
                yield plate._replace(name=f"{plate.name}_fold_{number}")
