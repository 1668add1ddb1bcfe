"""The loss curves."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from hybridcast.report.charts import chart, legend
from hybridcast.report.parts import Part, Plate, Section
from hybridcast.report.style import COLOURS, GREY, logarithmic
from hybridcast.report.subject import Subject
from hybridcast.tasks.base import MONITOR

TRAINING = "train/loss"
# Neighbouring losses are averaged beyond so many: a single batch's says little.
MOST_POINTS = 60


class Losses(Section[Subject]):
    title = "Training"

    def compute(self) -> Iterator[Part]:
        settings = self.subject.task.settings
        loss = "mixed" if settings.loss.kinds else settings.loss.kind
        caption = f"The loss ({loss}) of the scaled targets."
        if any(length > 1 for _, length in self.subject.task.tasks[0].curriculum):
            caption += " Validation is on rollouts. Training starts on single steps, so its loss rises later."
        return loss_plates(self.subject.curves, loss, caption, self.subject.task.info.synthetic)


def loss_plates(path: Path | None, loss: str, caption: str, synthetic: bool = False) -> Iterator[Part]:
    """`loss` and `caption` are those of the first stage."""
    if path is None or not path.is_file():
        return
    curves = pd.read_csv(path).reindex(columns=["step", "stage", TRAINING, MONITOR])
    curves = curves.dropna(subset=[TRAINING, MONITOR], how="all").fillna({"stage": 1})
    for stage, rows in curves.groupby("stage"):
        if stage != 1:
            loss, caption = "fair CRPS", "With noise, the ensemble trains on the fair CRPS of the scaled targets."
        if last := stage == curves["stage"].max():
            caption += " The ring marks the lowest validation loss, whose weights are kept in model.ckpt."
        title = f"Stage {stage:.0f} loss" if curves["stage"].nunique() > 1 else "Loss"
        title += " (simulated data)" * synthetic
        yield Plate("loss" if last else "loss_first_stage", caption, partial(draw, rows, title, loss, last))


def draw(rows: pd.DataFrame, title: str, loss: str, marks_best: bool, width: float) -> Figure:
    figure, axes = chart(width, title)
    training, validation = (rows[["step", name]].dropna() for name in (TRAINING, MONITOR))
    training = training.groupby(pd.RangeIndex(len(training)) // (1 + len(training) // MOST_POINTS)).mean()
    dots = "." if len(training) < 20 else ""
    axes.plot(*training.to_numpy().T, marker=dots, color=GREY, linewidth=1, label="training")
    axes.plot(*validation.to_numpy().T, marker="o", markersize=3.5, color=COLOURS["model"], label="validation")
    if marks_best and len(validation):
        best = validation.loc[validation[MONITOR].idxmin()]
        axes.plot(*best, marker="o", markersize=10, markerfacecolor="none", color=COLOURS["model"])
    values = rows[[TRAINING, MONITOR]]
    if 0 < 5 * values.min(axis=None) < values.max(axis=None):
        axes.set_yscale("log")
        logarithmic(axes.yaxis)
    axes.set(xlabel="step", ylabel=f"loss ({loss})")
    if len(rows) < 3:
        axes.set_xlim(0, 1.05 * rows["step"].max() + 1)
    axes.locator_params(axis="x", integer=True, nbins=6)
    legend(figure, axes)
    return figure
