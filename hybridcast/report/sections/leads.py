"""Skill by lead."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hybridcast.evaluation.summary import shown_leads
from hybridcast.evaluation.table import MEDIAN
from hybridcast.report.charts import by_lead, chart, lead_axis, legend
from hybridcast.report.parts import Part, Plate, Section, Table, fixed, number
from hybridcast.report.style import SKILL, short
from hybridcast.report.subject import Subject, of_variable
from hybridcast.tasks.baselines.base import spread_only_baselines

MOST_ROWS = 80


class Leads(Section[Subject]):
    title = "Skill by lead"

    @classmethod
    def suits(cls, subject: Subject) -> bool:
        return subject.horizon > 1

    def compute(self) -> Iterator[Part]:
        subject = self.subject
        if subject.index.domain.dims:
            metric, site, label = "acc", "", "anomaly correlation"
        else:
            metric, site, label = "nse", MEDIAN, "median NSE" if len(subject.index.sites) > 1 else "NSE"
        rmse, skill = (
            table.drop(columns=spread_only_baselines(), errors="ignore")
            for table in (self.subject.by_lead("rmse"), self.subject.by_lead(metric, site))
        )
        if subject.drawn != subject.targets:
            rest = f" These are the first {MOST_ROWS} variables." * (len(subject.targets) > MOST_ROWS)
            caption = f"The RMSE against that of the best baseline at each lead. Purple is where the model wins.{rest}"
            yield Plate("scorecard", caption, partial(self.scorecard, rmse), wide=True)
        for name in subject.drawn:
            if len(errors := of_variable(rmse, name)):
                draw = partial(self.curves, errors, name, subject.label("RMSE", name))
                yield Plate(f"rmse_{name}", f"The root mean squared error of {name}. Lower is better.", draw)
            if len(skills := of_variable(skill, name)):
                draw = partial(self.curves, skills, name, label)
                yield Plate(f"{metric}_{name}", f"The {label} of {name}. A perfect forecast has 1.", draw)
        rows = [
            [
                name,
                subject.index.time_axis.span(lead),
                *map(number, rmse.loc[name, lead]),
                fixed(own.get((name, lead), np.nan)),
            ]
            for own in [skill.get("model", {})]
            for name in subject.targets
            for lead in shown_leads(subject.task.info)
            if (name, lead) in rmse.index
        ]
        columns = ["variable", "lead", *(f"RMSE, {name}" for name in rmse), f"{label}, model"]
        yield Table("The numbers", columns, rows, folded=True)

    def curves(self, table: pd.DataFrame, name: str, label: str, width: float) -> Figure:
        figure, axes = chart(width, self.subject.title(name))
        by_lead(axes, table, self.subject.index.time_axis, self.subject.horizon)
        axes.set_ylabel(label)
        if label.startswith("RMSE"):
            axes.set_ylim(0, 1.06 * table.max(axis=None) or 1)
        else:
            # A baseline's NSE can be so far below 0 that all else would be flat.
            floor = min(-1.0, 1.1 * table.iloc[:, 0].min())
            axes.set_ylim(max(axes.get_ylim()[0], floor), min(axes.get_ylim()[1], 1.02))
        legend(figure, axes)
        return figure

    def scorecard(self, rmse: pd.DataFrame, width: float) -> Figure:
        subject, names = self.subject, self.subject.targets[:MOST_ROWS]
        gains = 100 * (1 - rmse["model"] / rmse.drop(columns="model").min(axis=1))
        values = gains.unstack().reindex(index=names, columns=range(1, subject.horizon + 1)).to_numpy()
        limit = np.clip(np.abs(values[np.isfinite(values)]).max(initial=0), 1, 100)
        figure, axes = chart(width, subject.title("Scorecard"), 1.6 + 0.16 * max(len(names), 9))
        places = lead_axis(axes.xaxis, subject.index.time_axis, subject.horizon)
        axes.grid(False)
        mesh = axes.pcolormesh(places[1:], range(len(names)), values, cmap=SKILL, vmin=-limit, vmax=limit)
        axes.set_yticks(range(len(names)), [short(name, 22) for name in names])
        axes.invert_yaxis()
        label, extend = "RMSE below the best baseline's [%]", "min" if (values < -limit).any() else "neither"
        figure.colorbar(mesh, label=label, extend=extend, location="bottom", aspect=9 * width, pad=0.02)
        return figure
