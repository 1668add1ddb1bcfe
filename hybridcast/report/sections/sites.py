"""The sections on site series: scatter plots, hydrographs, and the scores by site."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, NullLocator
from torch import Tensor

from hybridcast.core.domain import Site
from hybridcast.core.time_axis import DAY
from hybridcast.evaluation.table import Predictions, ScoredBatch
from hybridcast.evaluation.verdict import Gain, in_words
from hybridcast.report import style
from hybridcast.report.sections.base import (
    MAX_ROWS,
    Part,
    Plate,
    Table,
    Toned,
    WindowSection,
    fixed,
    number,
    of_variable,
)
from hybridcast.report.sections.opening import difference
from hybridcast.report.time_series import Chart, Curve, draw_charts

MAX_POINTS = 20_000
# Values whose largest is this many times their mean, as floods make it, get axes that compress the large ones.
SKEWED = 8
MAX_STEPS = 730
# Beyond this many values, only the excerpts of evenly spread sites are kept.
MAX_VALUES = 2**23


class SiteSection(WindowSection):
    def suits(self) -> bool:
        return isinstance(self.index.domain, Site)


def typical_sites(ranked: list[str]) -> dict[str, str]:
    """Choose the best, the middle and the worst of some sites, which are listed from the worst. None comes twice."""
    chosen = {"best": ranked[-1], "middle": ranked[len(ranked) // 2], "worst": ranked[0]}
    return {rank: chosen[rank] for rank in chosen if len(ranked) >= {"best": 1, "worst": 2, "middle": 3}[rank]}


class Excerpts:
    """The stretch of each site's series around a target's largest value: two years of days, or two weeks of hours.

    They are kept from the batches, so that the sites to draw can be chosen by their scores afterwards.
    """

    def __init__(self, section: WindowSection, target: int, channels: int) -> None:
        index, time_axis = section.index, section.time_axis
        self.index, self.ticks = index, time_axis.ordinals(index.times) // time_axis.stride
        self.steps = MAX_STEPS if time_axis.duration >= DAY else min(MAX_STEPS, 14 * DAY // time_axis.duration)
        scored = np.unique(index.site_of[section.windows.first])
        count = min(len(scored), max(3, MAX_VALUES // (self.steps * channels * len(section.drawn))))
        kept = scored[np.linspace(0, len(scored) - 1, count).round().astype(int)]
        self.sampled = count < len(scored)
        self.slots = np.full(len(index.sites), -1)
        self.slots[kept] = np.arange(count)
        self.first_rows = np.zeros(len(index.sites), int)
        site_rows = index.site_rows()
        for site in kept:
            rows = site_rows[site].start + np.flatnonzero(section.scored_rows[site_rows[site]])
            self.first_rows[site] = rows[self._begin(self.ticks[rows], section.evaluation.store.values[rows, target])]
        self.values = np.full((count, self.steps, channels), np.nan, np.float32)

    def _begin(self, ticks: np.ndarray, observed: np.ndarray) -> int:
        """Return the position among a site's scored steps at which its stretch begins."""
        peak = ticks[np.nan_to_num(observed, nan=-np.inf).argmax()]
        ends = np.searchsorted(ticks, ticks + self.steps)
        seen = np.r_[0, np.isfinite(observed).cumsum()]
        holds_peak = (ticks <= peak) & (peak < ticks + self.steps)
        # Of those that hold the peak, take one with nearly the most observations, and with the peak most central.
        counts = np.where(holds_peak, seen[ends] - seen[:-1], -1)
        off_centre = np.abs(ticks + self.steps // 2 - peak)
        return int(np.where(counts >= 0.95 * counts.max(), off_centre, np.inf).argmin())

    def add(self, batch: ScoredBatch, values: Tensor, lead: int, channels: slice) -> None:
        """Keep (batch, time, channel) values at one lead or, for lead 0, at every step."""
        steps = slice(lead - 1, lead) if lead else slice(None)
        rows, sites = batch.windows.future_rows[:, steps], self.index.site_of[batch.windows.first, None]
        places = self.ticks.take(rows, mode="clip") - self.ticks[self.first_rows[sites]]
        slots = np.broadcast_to(self.slots[sites], rows.shape)
        kept = batch.windows.is_scored[:, steps] & (slots >= 0) & (places >= 0) & (places < self.steps)
        self.values[slots[kept], places[kept], channels] = values[:, steps].numpy()[kept]

    def ranked(self, scores: pd.Series) -> list[str]:
        """List the kept sites that have a score, from the lowest score to the highest."""
        kept = {site for site, slot in zip(self.index.sites, self.slots, strict=True) if slot >= 0}
        return [site for site in scores.dropna().sort_values(kind="stable").index if site in kept]

    def of(self, site: str) -> tuple[np.ndarray, np.ndarray]:
        """Return a site's times, and its (time, channel) values."""
        position = self.index.sites.index(site)
        values = self.values[self.slots[position]]
        known = np.flatnonzero(np.isfinite(values).any(1))
        steps = np.arange(known[0], known[-1] + 1) if len(known) else np.arange(1)
        first = self.index.times[self.first_rows[position], None]
        return self.index.time_axis.advance(first, steps), values[steps]


class Scatter(SiteSection):
    title = "Observed and predicted"

    def setup(self) -> None:
        cases = len(self.windows) if self.horizon else self.scored_rows.sum()
        self.share = min(1.0, MAX_POINTS / cases)
        self.random = np.random.default_rng(0)
        self.pairs: dict[int, list[np.ndarray]] = defaultdict(list)

    def update(self, batch: ScoredBatch, predictions: Predictions) -> None:
        channels = len(self.drawn)
        pairs = np.stack([each[..., :channels] for each in (batch.truth, predictions["model"].values)], axis=-1)
        for lead in self.leads:
            cases = pairs[:, lead - 1] if lead else pairs.reshape(-1, channels, 2)
            kept = np.isfinite(cases[..., 0]).any(1) & (self.random.random(len(cases)) < self.share)
            self.pairs[lead].append(cases[kept])

    def compute(self) -> Iterator[Part]:
        for channel, name in enumerate(self.drawn):
            samples = {lead: np.concatenate(batches)[:, channel] for lead, batches in self.pairs.items()}
            samples = {lead: pairs[np.isfinite(pairs).all(1)] for lead, pairs in samples.items()}
            if not len(every := np.concatenate(list(samples.values()))):
                continue
            truth, ends = every[:, 0], (float(every.min()), float(every.max()))
            bend = float(truth.mean()) if truth.min() >= 0 and truth.max() > SKEWED * truth.mean() else None
            sample = "A random sample of " if self.share < 1 else ""
            scale = ", on axes that compress large values" if bend else ""
            for lead, pairs in samples.items():
                caption = f"{sample}{len(pairs):,} values of {name}{scale}. A perfect model lies on the line."
                stem = f"scatter_{name}_lead{lead}" if lead else f"scatter_{name}"
                yield Plate(stem, caption, partial(self.draw, pairs, name, lead, ends, bend))

    def draw(
        self, pairs: np.ndarray, name: str, lead: int, ends: tuple[float, float], bend: float | None, width: float
    ) -> Figure:
        figure, axes = style.chart(width, self.figure_title(name, self.ahead(lead)), 3.9)
        if bend:
            axes.set_xscale("asinh", linear_width=bend)
            axes.set_yscale("asinh", linear_width=bend)
            ticks = [float(f"{tick:.1g}") for tick in bend * np.sinh(np.linspace(0, np.arcsinh(ends[1] / bend), 5))]
            for axis in (axes.xaxis, axes.yaxis):
                axis.set(major_locator=FixedLocator(ticks), major_formatter="{x:g}", minor_locator=NullLocator())
        else:
            axes.locator_params(nbins=5)
        opacity = float(np.clip(25 / np.sqrt(1 + len(pairs)), 0.15, 0.8))
        axes.plot(*pairs.T, "o", markersize=2.6, markeredgewidth=0, color=style.BLUE, alpha=opacity)
        axes.plot(ends, ends, color=style.INK, linewidth=0.8)
        axes.set(xlabel=self.label(self.truth_name, name), ylabel=self.label("predicted", name), box_aspect=1)
        return figure


class Hydrographs(SiteSection):
    title = "Time series"

    def setup(self) -> None:
        # The truth, the forecast and its two bounds at the first of the `leads`, and the forecast at the second.
        self.excerpts = [Excerpts(self, target, 5) for target in range(len(self.drawn))]
        self.nominal = 0.0

    def update(self, batch: ScoredBatch, predictions: Predictions) -> None:
        fields = [batch.truth, predictions["model"].values]
        if distribution := predictions["model"].distribution:
            fields, self.nominal = [*fields, *distribution.interval], distribution.nominal
        for target, excerpts in enumerate(self.excerpts):
            values = torch.stack([each[..., target] for each in fields], dim=2)
            excerpts.add(batch, values[..., :1], 0, slice(1))
            excerpts.add(batch, values[..., 1:], self.leads[0], slice(1, len(fields)))
            if len(self.leads) > 1:
                excerpts.add(batch, values[..., 1:2], self.leads[1], slice(4, 5))

    def compute(self) -> Iterator[Part]:
        nse, rmse = self.by_site("nse"), self.by_site("rmse")
        for name, excerpts in zip(self.drawn, self.excerpts, strict=True):
            # Where no site's values vary, there is no NSE.
            metric, table, sign = ("NSE", nse, 1) if len(of_variable(nse, name)) else ("RMSE", rmse, -1)
            scores = of_variable(table, name).get("model", pd.Series())
            if not (ranked := excerpts.ranked(sign * scores)):
                continue
            chosen = typical_sites(ranked)
            where = in_words([f"the {rank}" for rank in chosen]) + " site"
            if len(ranked) == 1:
                where = self.index.site_label(ranked[0])
            if excerpts.sampled and len(ranked) > 1:
                where += f" among {len(ranked):,} evenly spread sites"
            titles = {}
            for rank, site in chosen.items():
                remark = f"{rank.capitalize()}, {metric}" if len(ranked) > 1 else metric
                titles[site] = f"{remark} {fixed(scores[site], '.2f')}: {self.index.site_label(site)}"
            period = "the whole period and all leads" if self.horizon > 1 else "the whole period"
            caption = f"{name} at {where}, around the largest value that was scored there. The {metric} is of {period}."
            yield Plate(f"series_{name}", caption, partial(self.draw, name, excerpts, titles), wide=True)

    def draw(self, name: str, excerpts: Excerpts, titles: dict[str, str], width: float) -> Figure:
        quantity, charts = self.quantity(name), []
        labels = [f"model, {self.ahead(lead)}" if lead else "model" for lead in self.leads]
        for site, title in titles.items():
            times, values = excerpts.of(site)
            truth, forecast, lower, upper, later = values.T
            # With forecasts at some hours only, the lines join those.
            kept = np.isfinite(forecast) | (self.task.settings.data.start_hours is None)
            band = (lower[kept], upper[kept], self.nominal) if self.nominal else None
            curves = [Curve(labels[0], times[kept], forecast[kept], band)]
            curves += [Curve(label, times, later) for label in labels[1:]]
            charts.append(Chart(title, quantity, Curve(self.truth_name, times, truth), curves, marks_peak=True))
        caption = self.caption(quantity.title, f"scored on {self.period(self.scored_rows)}")
        return draw_charts(caption, charts, self.time_axis, width)


class Sites(SiteSection):
    title = "Scores by site"

    def compute(self) -> Iterator[Part]:
        metrics = ["nse", "kge", "r", "rmse", "bias"]
        tables = {metric: self.by_site(metric) for metric in metrics}
        for name in self.drawn:
            if table := self.table(name, {metric: of_variable(each, name) for metric, each in tables.items()}):
                yield table

    def table(self, name: str, scores: dict[str, pd.DataFrame]) -> Table | None:
        """Put the model's scores at each site beside those of the baseline that is best for this variable."""
        rmse = scores["rmse"]
        if "model" not in rmse:
            return None
        best = rmse.drop(columns="model").median().idxmin()
        table = pd.concat(scores, axis=1).reindex(columns=pd.MultiIndex.from_product([scores, ["model", best]]))
        rows = []
        for site, values in table.sort_values(("nse", "model")).head(MAX_ROWS).iterrows():
            own, other = values["rmse"]
            row: dict[str, str | Toned] = {"site": str(site)}
            if self.index.site_names:
                row["name"] = self.index.site_name(str(site))
            row["NSE"], row[f"NSE of {best}"] = map(fixed, values["nse"])
            row[self.label("RMSE", name)], row[f"RMSE of {best}"] = number(own), number(other)
            row["the error is"] = difference(Gain.between(own, other)) if other > 0 else "–"
            row["KGE"], row["r"] = fixed(values["kge", "model"]), fixed(values["r", "model"])
            row[self.label("bias", name)] = number(values["bias", "model"])
            rows.append(row)
        which = f"the {MAX_ROWS:,} worst sites" if len(table) > MAX_ROWS else "each site, from the worst"
        words = (0, 1) if self.index.site_names else (0,)
        title = f"{name} at {which if len(rows) > 1 else 'its site'}"
        return Table(title, list(rows[0]), [list(row.values()) for row in rows], words, folded=len(rows) > 8)
