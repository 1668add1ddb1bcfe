"""Labels that say whether scores had forecast or observed weather, and a table that compares the two."""

from dataclasses import dataclass

import pandas as pd

from hybridcast.core.errors import listing
from hybridcast.data.info import DatasetInfo
from hybridcast.data.store import ArrayStore
from hybridcast.evaluation.summary import SKILLS, number, shown_leads

# In scores.csv, this metric is 1 where the future forcings were observed. The same word is the suffix of the splits
# that were scored with observed weather.
OBSERVED_WEATHER = "observed_weather"
MAX_COMPARED = 4


@dataclass(frozen=True)
class WeatherLabel:
    """Where the future of a forecast's forcings came from."""

    observed: tuple[str, ...] = ()
    forecast: tuple[str, ...] = ()
    averaged: tuple[str, ...] = ()  # These were given their recent mean.
    known: tuple[str, ...] = ()
    members: int = 1

    @classmethod
    def of(cls, store: ArrayStore, horizon: int) -> "WeatherLabel":
        if not (forecasts := store.forecasts):
            return cls(store.index.roles.forcings if horizon else ())
        members = max((forecasts.members[name] for name in forecasts.forcings), default=1)
        return cls((), forecasts.forcings, forecasts.unforecast, tuple(forecasts.settings.known), members)

    @property
    def is_forecast(self) -> bool:
        return bool(self.forecast or self.averaged)

    @property
    def words(self) -> str:
        """Name the weather for a title, if the forecast has any."""
        if self.observed:
            return f"with {listing(self.observed)} as later observed"
        return "with forecast weather" if self.is_forecast else ""

    def rows(self, scores: pd.DataFrame) -> pd.DataFrame:
        """Return the rows of scores.csv that say which weather the `scores` had, one for each target."""
        chosen = (scores["forecast"] == "model") & (scores["metric"] == "rmse") & (scores["site"] == "")
        chosen &= scores["lead"].isna() & bool(self.words)
        return scores[chosen].assign(metric=OBSERVED_WEATHER, value=float(bool(self.observed)))

    def caveats(self) -> list[str]:
        if self.observed:
            return [
                f"These scores assume that the future of {listing(self.observed)} is known (data.forcings). If that is "
                "observed weather, expect larger errors with a weather forecast, which data.forecasts=FILE scores."
            ]
        members = f", in {self.members} members" if self.members > 1 else ""
        sources = [
            (self.forecast, f"as forecast by each start{members}"),
            (self.averaged, "at its recent mean"),
            (self.known, "as known ahead"),
        ]
        had = "; ".join(f"{listing(names)} {how}" for names, how in sources if names)
        return [f"These scores had forecast weather, for the model and its baselines alike: {had}."] if had else []


def weather_table(
    forecast: pd.DataFrame, observed: pd.DataFrame, info: DatasetInfo, name: str
) -> tuple[list[str], list[list[str]]]:
    """Return the headings and rows of the model's scores of one target by lead, with each weather."""
    skill, site, _ = SKILLS[type(info.domain)]
    columns: dict[tuple[str, str], pd.Series] = {}
    for weather, scores in {"forecast": forecast, "observed": observed}.items():
        rows = scores[(scores["forecast"] == "model") & (scores["variable"] == name) & (scores["site"] == site)]
        table = rows.fillna({"lead": 0}).pivot(index="lead", columns="metric", values="value")
        columns |= {(metric, weather): table[metric] for metric in ("rmse", skill, "crps") if metric in table}
    keys = sorted(columns, key=lambda key: ("rmse", skill, "crps").index(key[0]))
    leads = {lead: info.time_axis.span(lead) for lead in shown_leads(info)}
    leads |= {0: "all"} if len(leads) > 1 else {}
    cells = [
        [label, *(number(columns[key].get(lead, float("nan")), key[0]) for key in keys)]
        for lead, label in leads.items()
    ]
    return ["", *(f"{metric.upper()}, {weather}" for metric, weather in keys)], cells
