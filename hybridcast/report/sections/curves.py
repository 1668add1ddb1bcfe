"""The curves of the loss by step, and of the skill by lead."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hybridcast.core.record import NETWORKS
from hybridcast.evaluation.summary import SKILLS, shown_leads
from hybridcast.report.sections.base import Part, Plate, Section, Table, WindowSection, fixed, number, of_variable
from hybridcast.report.style import BLUE, GREY, SKILL, chart, lead_axis, logarithmic, short, with_legend
from hybridcast.tasks.base import MONITOR
from hybridcast.tasks.blend.task import BlendTask
from hybridcast.tasks.window import WindowTask

TRAINING = "train/loss"
# Beyond this many points, neighbouring losses are averaged, since a single batch's says little.
MAX_POINTS = 60
MAX_ROWS = 80


class SampleLosses(Section):
    title = "Training"

    def compute(self) -> Iterator[Part]:
        return loss_plates(self.training_log, "cross-entropy", "The cross-entropy, with smoothed labels.")


class Losses(WindowSection):
    title = "Training"

    def compute(self) -> Iterator[Part]:
        task, log = self.task.tasks[0], self.training_log
        if not isinstance(task, BlendTask):
            yield from self.plates(task, log, "Loss")
        elif log:
            for name, network in task.networks.items():
                for plate in self.plates(network, log.parent / NETWORKS / name / log.name, f"Loss of {name}"):
                    yield plate._replace(name=f"loss_{name}")

    def plates(self, task: WindowTask, log: Path | None, title: str) -> Iterator[Plate]:
        loss = "mixed" if task.settings.loss.kinds else task.settings.loss.kind
        caption = f"The loss ({loss}) of the scaled targets."
        if any(length > 1 for _, length in task.curriculum):
            caption += " Validation is on rollouts. Training starts on single steps, so its loss rises later."
        return loss_plates(log, loss, caption, task.info.synthetic, title)


def loss_plates(
    path: Path | None, loss: str, caption: str, synthetic: bool = False, subject: str = "Loss"
) -> Iterator[Plate]:
    """Yield a figure for each stage in a run's metrics.csv. `loss` and `caption` are those of the first stage."""
    if path is None or not path.is_file():
        return
    curves = pd.read_csv(path).reindex(columns=["step", "stage", TRAINING, MONITOR])
    curves = curves.dropna(subset=[TRAINING, MONITOR], how="all").fillna({"stage": 1})
    for stage, rows in curves.groupby("stage"):
        if stage != 1:
            loss, caption = "fair CRPS", "With noise, the ensemble trains on the fair CRPS of the scaled targets."
        last = stage == curves["stage"].max()
        if last and rows[MONITOR].notna().any():
            caption += " The ring marks the lowest validation loss, whose weights are kept in model.ckpt."
        title = f"Stage {stage:.0f} loss" if curves["stage"].nunique() > 1 else subject
        if synthetic:
            title += " (simulated data)"
        yield Plate("loss" if last else "loss_first_stage", caption, partial(draw_losses, rows, title, loss, last))


def draw_losses(rows: pd.DataFrame, title: str, loss: str, marks_best: bool, width: float) -> Figure:
    figure, axes = chart(width, title)
    training, validation = (rows[["step", name]].dropna() for name in (TRAINING, MONITOR))
    training = training.groupby(pd.RangeIndex(len(training)) // (1 + len(training) // MAX_POINTS)).mean()
    dots = "." if len(training) < 20 else ""
    axes.plot(*training.to_numpy().T, marker=dots, color=GREY, linewidth=1, label="training")
    axes.plot(*validation.to_numpy().T, marker="o", markersize=3.5, color=BLUE, label="validation")
    if marks_best and len(validation):
        best = validation.loc[validation[MONITOR].idxmin()]
        axes.plot(*best, marker="o", markersize=10, markerfacecolor="none", color=BLUE)
    values = rows[[TRAINING, MONITOR]]
    if 0 < 5 * values.min(axis=None) < values.max(axis=None):
        axes.set_yscale("log")
        logarithmic(axes.yaxis)
    axes.set(xlabel="step", ylabel=f"loss ({loss})")
    if len(rows) < 3:
        axes.set_xlim(0, 1.05 * rows["step"].max() + 1)
    axes.locator_params(axis="x", integer=True, nbins=6)
    return with_legend(figure)


class Leads(WindowSection):
    title = "Skill by lead"

    def suits(self) -> bool:
        return self.horizon > 1

    def compute(self) -> Iterator[Part]:
        metric = SKILLS[type(self.index.domain)].metric
        label = self.summarised("anomaly correlation" if metric == "acc" else metric.upper())
        rmse, skill, rmse_label = self.by_lead("rmse"), self.by_lead(metric), self.summarised("RMSE")
        if self.drawn != self.targets:
            caption = "The RMSE against that of the best baseline at each lead. Purple is where the model wins."
            if len(self.targets) > MAX_ROWS:
                caption += f" These are the first {MAX_ROWS} variables."
            yield Plate("scorecard", caption, partial(self.scorecard, rmse), wide=True)
        for name in self.drawn:
            if len(errors := of_variable(rmse, name)):
                draw = partial(self.curves, errors, name, self.label(rmse_label, name), True)
                yield Plate(f"rmse_{name}", f"The {rmse_label} of {name}. Lower is better.", draw)
            if len(skills := of_variable(skill, name)):
                draw = partial(self.curves, skills, name, label, False)
                yield Plate(f"{metric}_{name}", f"The {label} of {name}. A perfect forecast has 1.", draw)
        rows, leading = [], skill.reindex(index=rmse.index, columns=rmse.columns[:2])
        for name, lead in product(self.targets, shown_leads(self.task.info)):
            if (name, lead) in rmse.index:
                cells = [*map(number, rmse.loc[name, lead]), *map(fixed, leading.loc[name, lead])]
                rows.append([name, self.time_axis.span(lead), *cells])
        columns = [f"RMSE, {name}" for name in rmse] + [f"{metric.upper()}, {name}" for name in leading]
        yield Table("The numbers", ["variable", "lead", *columns], rows, (0, 1), folded=True, names=2)

    def curves(self, table: pd.DataFrame, name: str, label: str, is_error: bool, width: float) -> Figure:
        figure, axes = self.lead_chart(table, name, label, width)
        if is_error:
            axes.set_ylim(0, 1.06 * table.max(axis=None) or 1)
        else:
            # A baseline's NSE can be so far below 0 that all else would be flat.
            floor = min(-1.0, 1.1 * table.iloc[:, 0].min())
            axes.set_ylim(max(axes.get_ylim()[0], floor), min(axes.get_ylim()[1], 1.02))
        return with_legend(figure)

    def scorecard(self, rmse: pd.DataFrame, width: float) -> Figure:
        names = self.targets[:MAX_ROWS]
        gains = 100 * (1 - rmse["model"] / rmse.drop(columns="model").min(axis=1))
        values = gains.unstack().reindex(index=names, columns=range(1, self.horizon + 1)).to_numpy()
        limit = np.clip(np.abs(values[np.isfinite(values)]).max(initial=0), 1, 100)
        figure, axes = chart(width, self.figure_title("Scorecard"), 1.6 + 0.16 * max(len(names), 9))
        places = lead_axis(axes.xaxis, self.time_axis, self.horizon)
        axes.grid(False)
        mesh = axes.pcolormesh(places[1:], range(len(names)), values, cmap=SKILL, vmin=-limit, vmax=limit)
        axes.set_yticks(range(len(names)), [short(name, 22) for name in names])
        axes.invert_yaxis()
        label = "RMSE below the best baseline's [%]"
        extend = "min" if (values < -limit).any() else "neither"
        figure.colorbar(mesh, label=label, extend=extend, location="bottom", aspect=9 * width, pad=0.02)
        return figure
