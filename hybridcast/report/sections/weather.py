"""The scores with forecast weather, beside those with the weather that was later observed."""

from collections.abc import Iterator
from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from hybridcast.evaluation.summary import SKILLS
from hybridcast.evaluation.weather import weather_table
from hybridcast.report.sections.base import Part, Plate, Table, Text, WindowSection
from hybridcast.report.style import chart, colour, lead_axis, with_legend


class Weathers(WindowSection):
    title = "Forecast and observed weather"

    def suits(self) -> bool:
        return self.evaluation.compares_weather

    def compute(self) -> Iterator[Part]:
        yield Text(
            "The rest of this page has the weather that was forecast by each start, as in daily use. Here the same "
            "model is also given the weather that was later observed, from the same starts. The gap between the two is "
            "what a perfect weather forecast would gain."
        )
        forecast, observed = self.evaluation.scores, self.evaluation.observed_scores
        for name in self.drawn:
            yield Table(
                f"The model's scores of {name}, by weather", *weather_table(forecast, observed, self.task.info, name)
            )
        for name in self.drawn if self.horizon > 1 else ():
            label = self.summarised("RMSE")
            caption = f"The {label} of {name} with each weather, for the model and the best baseline."
            yield Plate(f"weather_{name}", caption, partial(self.curves, name, self.label(label, name)))

    def errors(self, scores: pd.DataFrame, forecast: str, name: str) -> pd.Series:
        """Return one forecast's RMSE of a target by lead."""
        rows = scores[(scores["forecast"] == forecast) & (scores["variable"] == name) & (scores["metric"] == "rmse")]
        rows = rows[rows["site"] == SKILLS[type(self.index.domain)].site].dropna(subset="lead")
        return rows.set_index(rows["lead"].astype(int))["value"]

    def curves(self, name: str, label: str, width: float) -> Figure:
        figure, axes = chart(width, self.figure_title(name))
        places = lead_axis(axes.xaxis, self.time_axis, self.horizon)
        for forecast, thickness in {"model": 2.2, self.evaluation.verdict.baselines("rmse")[0]: 1.2}.items():
            own = self.errors(self.evaluation.scores, forecast, name)
            observed = self.errors(self.evaluation.observed_scores, forecast, name)
            draw = partial(axes.plot, color=colour(forecast), linewidth=thickness)
            if own.equals(observed):
                draw(places[own.index], own, label=forecast)
            else:
                draw(places[own.index], own, label=f"{forecast}, forecast weather")
                draw(places[observed.index], observed, linestyle="--", label=f"{forecast}, observed weather")
        axes.set_ylabel(label)
        axes.set_ylim(0, 1.06 * axes.get_ylim()[1])
        return with_legend(figure)
