"""What a section of the report is, and the parts that it is made of."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hybridcast.core.score_rows import MEDIAN
from hybridcast.evaluation.folds import OutOfFoldEvaluation
from hybridcast.evaluation.windows import WindowEvaluation
from hybridcast.report.quantities import Quantity, typical_size
from hybridcast.report.style import Caption, chart, date, labelled, lead_axis, lines, model_and_data, short

MAX_DRAWN = 4
MAX_ROWS = 1000  # Of a table with a row for each site.
DISTRIBUTION_METRICS = ("crps", "spread", "spread_error_ratio", "coverage", "nominal_coverage")


class Heading(NamedTuple):
    title: str
    subtitle: str


class Toned(NamedTuple):
    """Text in the colour of an outcome: better, worse or unclear."""

    text: str
    tone: str


class Text(NamedTuple):
    text: str
    style: str = ""  # A paragraph may be a headline, a warning, a caveat or an aside.


class Card(NamedTuple):
    """One large number."""

    label: str
    number: Toned
    remark: str


class Table(NamedTuple):
    """A table whose columns hold numbers, but for those at the positions `words`. A `folded` one opens on a click.

    The first so many `names` of each row say what it is about, and stay in view when the table is scrolled.
    """

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str | Toned]]
    words: tuple[int, ...] = (0,)
    folded: bool = False
    names: int = 1


class Keys(NamedTuple):
    """Settings, by group."""

    title: str
    groups: Mapping[str, Mapping[str, str]]
    folded: bool = False


class Command(NamedTuple):
    """A line to paste into a terminal."""

    line: str


class Plate(NamedTuple):
    """A figure, which `draw` makes at the width that it is given. A `wide` one is drawn again for narrow screens."""

    name: str
    caption: str
    draw: Callable[[float], Figure]
    wide: bool = False


Part = Text | Card | Table | Keys | Command | Plate


class Section:
    """An aggregator that gives the parts of one section. Its memory must stay bounded."""

    title: ClassVar[str]

    def __init__(self, evaluation: Any, training_log: Path | None) -> None:
        self.evaluation, self.training_log = evaluation, training_log

    def suits(self) -> bool:
        """Tell whether the page has this section."""
        return True

    def setup(self) -> None:
        """Prepare for the batches, if the section suits."""

    def update(self, batch: Any, predictions: Mapping[str, Any]) -> None:
        pass

    def compute(self) -> Iterator[Part]:
        """Yield the parts. The evaluation has its scores by then, and the store's values can't be read."""
        raise NotImplementedError


class WindowSection(Section):
    """A section on maps or sites."""

    evaluation: WindowEvaluation

    def __init__(self, evaluation: WindowEvaluation, training_log: Path | None) -> None:
        super().__init__(evaluation, training_log)
        self.task, self.windows, self.index = evaluation.task, evaluation.windows, evaluation.store.index
        self.time_axis, self.horizon = self.index.time_axis, self.windows.spec.horizon
        self.targets = self.index.roles.targets
        self.drawn = self.targets[:MAX_DRAWN]  # These targets get figures of their own.
        # Examples come from the middle window, at the lead nearest to a day and at the last. A simulation's lead is 0.
        self.example = self.windows[[len(self.windows) // 2]]
        self.leads = sorted({min(self.time_axis.steps_a_day, self.horizon), self.horizon})

    @cached_property
    def scored_rows(self) -> np.ndarray:
        return self.windows.scored_rows(len(self.index.times))

    @property
    def out_of_fold(self) -> bool:
        """Whether the page pools the folds of a cross-validation. `task` is then only the first fold's."""
        return isinstance(self.evaluation, OutOfFoldEvaluation)

    @property
    def truth_name(self) -> str:
        if self.index.synthetic:
            return "simulated truth"
        return "truth" if self.index.domain.dims else "observed"

    def label(self, quantity: str, name: str, letters: int = 34) -> str:
        """Return the axis label of a quantity in the units of the variable `name`."""
        return labelled(quantity, self.task.info.units(name), letters)

    def figure_title(self, name: str, detail: str = "") -> str:
        """Return a title that says if the data is simulated, since a figure may be passed on without its page."""
        title = f"{short(name, 22)} (simulated)" if self.index.synthetic else short(name, 22)
        return f"{title}, {detail}" if detail else title

    def quantity(self, name: str) -> Quantity:
        """Return a target in its everyday unit, in which forecasts are drawn. Scores keep the unit of scores.csv."""
        info = self.task.info
        means = info.normals(np.array([-1]), self.index.times[None, :1], self.time_axis)[0][
            0, 0, self.targets.index(name)
        ]
        size = math.hypot(typical_size(np.asarray(means)), math.sqrt(info.statistics[name].variance))
        return Quantity.of(name, info.attributes[name], size, self.time_axis.duration)

    def caption(self, title: str, *facts: str) -> Caption:
        """Return the words above a figure, which name the model and the data before the other `facts`."""
        return Caption(title, (model_and_data(self.task), *facts, "simulated data" if self.index.synthetic else ""))

    def period(self, rows: np.ndarray) -> str:
        return self.index.period(rows).replace("T", " ")

    def ahead(self, lead: int) -> str:
        return f"{self.time_axis.span(lead)} ahead" if lead else ""

    def date(self, time: int) -> str:
        return date(self.time_axis, time)

    def summarised(self, label: str) -> str:
        """Return the label of a score as `by_lead` gives it."""
        return f"median {label}" if len(self.index.sites) > 1 and not self.index.domain.dims else label

    def by_lead(self, metric: str) -> pd.DataFrame:
        """Return a metric with (variable, lead) rows and a column for each forecast. Lead 0 is over all leads.

        At sites it is the median, as in the verdict.
        """
        rows = self.evaluation.pooled_scores
        rows = rows[rows["site"] == ("" if self.index.domain.dims else MEDIAN)]
        return self._by_forecast(rows.fillna({"lead": 0}).astype({"lead": int}), metric, "lead")

    def by_site(self, metric: str) -> pd.DataFrame:
        """Return a metric over all leads, with (variable, site) rows and a column for each forecast."""
        rows = self.evaluation.pooled_scores
        return self._by_forecast(rows[~rows["site"].isin(["", MEDIAN])], metric, "site")

    def _by_forecast(self, rows: pd.DataFrame, metric: str, key: str) -> pd.DataFrame:
        """Give a column to the model, and then to the baselines that the verdict compares, from the best."""
        table = rows[rows["metric"] == metric].pivot(index=["variable", key], columns="forecast", values="value")
        baselines = self.evaluation.verdict.baselines("crps" if metric in DISTRIBUTION_METRICS else "rmse")
        return table[[name for name in ("model", *baselines) if name in table]]

    def lead_chart(self, table: pd.DataFrame, name: str, label: str, width: float) -> tuple[Figure, Axes]:
        """Draw a line for each forecast in one variable's table by lead."""
        figure, axes = chart(width, self.figure_title(name))
        places, table = lead_axis(axes.xaxis, self.time_axis, self.horizon), table[table.index > 0]
        marker = "o" if self.horizon <= 16 else ""
        for forecast, style in lines(table.columns).items():
            axes.plot(places[table.index], table[forecast], marker=marker, markersize=2 * style["linewidth"], **style)
        axes.set_ylabel(label)
        return figure, axes


def of_variable(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return one variable's rows of a table by lead or by site. It has none if its scores are undefined."""
    return table[table.index.get_level_values(0) == name].droplevel(0).dropna(axis=1, how="all")


def number(value: float, digits: int = 4) -> str:
    """Format a value with this many significant digits, or with all of its digits before the point."""
    if value == 0:
        return "0"
    return fixed(value, ",.0f" if 10 ** (digits - 1) <= abs(value) < 1e9 else f"#.{digits}g")


def fixed(value: float, form: str = ".3f") -> str:
    return "–" if math.isnan(value) else format(value, form).replace("-", "−")
