"""How the scores are distributed over the sites."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hybridcast.core.domain import Site
from hybridcast.report.charts import chart, legend, line
from hybridcast.report.parts import Part, Plate, Section, Table, fixed, number
from hybridcast.report.subject import Subject, of_variable
from hybridcast.tasks.baselines.base import spread_only_baselines

METRICS = {"nse": "NSE", "kge": "KGE", "r": "r", "rmse": "RMSE", "bias": "bias"}
LOWEST = -1.0
MOST_ROWS = 1000


class Sites(Section[Subject]):
    title = "Scores by site"

    @classmethod
    def suits(cls, subject: Subject) -> bool:
        return isinstance(subject.index.domain, Site)

    def compute(self) -> Iterator[Part]:
        spread_only = spread_only_baselines()
        tables = {metric: self.subject.by_site(metric).drop(columns=spread_only, errors="ignore") for metric in METRICS}
        for name in self.subject.drawn:
            for metric in ("nse", "kge"):
                if len(scores := of_variable(tables[metric], name)) > 1 and "model" in scores:
                    own, label = scores["model"].dropna(), METRICS[metric]
                    beyond = f", with {(own < LOWEST).sum()} beyond the left edge" * bool((own < LOWEST).any())
                    caption = (
                        f"The {label} of {name} at {len(own):,} sites. Further right is better. The model's median is "
                        f"{fixed(own.median(), '.2f')}{beyond}."
                    )
                    yield Plate(f"sites_{metric}_{name}", caption, partial(self.draw, scores, name, label))
        own = pd.DataFrame({metric: table["model"] for metric, table in tables.items() if "model" in table})
        for name in self.subject.drawn:
            scores = of_variable(own, name).reindex(columns=list(METRICS)).sort_values("nse")
            rows = [
                [site, *map(fixed, values[:3]), *map(number, values[3:])]
                for site, *values in scores.head(MOST_ROWS).itertuples()
            ]
            columns = ["site", "NSE", "KGE", "r", *(self.subject.label(each, name) for each in ("RMSE", "bias"))]
            which = f"the {MOST_ROWS:,} worst sites" if len(scores) > MOST_ROWS else "each site, from the worst"
            if rows:
                yield Table(f"{name} at {which if len(rows) > 1 else 'its site'}", columns, rows, folded=len(rows) > 8)

    def draw(self, scores: pd.DataFrame, name: str, label: str, width: float) -> Figure:
        figure, axes = chart(width, self.subject.title(name))
        left = max(LOWEST, min(0.0, scores.min(axis=None))) - 0.03
        for forecast in scores:
            values = np.sort(scores[forecast].dropna().clip(lower=left - 1))
            shares = np.linspace(0, 100, len(values) + 1)
            axes.step([left - 2, *values, 2], [*shares, 100], where="post", **line(forecast))
        axes.set(xlim=(left, 1.01), ylim=(-1, 101), xlabel=label, ylabel="sites that score lower [%]")
        legend(figure, axes)
        return figure
