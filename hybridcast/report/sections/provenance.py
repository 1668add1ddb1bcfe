"""The settings and the data that the scores came from."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from hybridcast.core.domain import Grid
from hybridcast.core.settings import HYBRID
from hybridcast.data.splits import SHARES
from hybridcast.report.parts import Keys, Part, Section, Table, Text, number
from hybridcast.report.subject import Subject
from hybridcast.tasks.rollout import RolloutTask

MOST_ITEMS = 60
REPEATED_LETTERS = 60
SECRET = re.compile(r"password|secret|credential|(^|_)(token|key)$", re.IGNORECASE)
HIDDEN = "(hidden)"


def flattened(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Keys and values as a command line has them, without the empty ones or what lets someone in to a store."""
    for key, value in values.items():
        if SECRET.search(str(key)) and value:
            yield f"{prefix}{key}", HIDDEN
        elif isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        elif value not in (None, []):
            yield f"{prefix}{key}", _written(value)


def _written(value: Any) -> str:
    if isinstance(value, list):
        more = [f"and {len(value) - MOST_ITEMS} more"] * (len(value) > MOST_ITEMS)
        return f"[{', '.join([*map(_written, value[:MOST_ITEMS]), *more])}]"
    if isinstance(value, str) and "://" in value:
        return re.sub(r"\?.*=.*", f"?{HIDDEN}", re.sub(r"://[^/]*@", f"://{HIDDEN}@", value))
    return str(value).lower() if isinstance(value, bool) else str(value)


class Settings(Section[Subject]):
    title = "Settings"

    def compute(self) -> Iterator[Part]:
        task = self.subject.task
        models = task.tasks
        settings = models[0].settings
        unused = {"physics": settings.model.kind != HYBRID, "ensemble": settings.model.members == 1}
        unused["rollout"] = not isinstance(models[0], RolloutTask)
        values = settings.model_dump(mode="json", exclude={key for key, idle in unused.items() if idle})
        if settings.loss.kind != "quantile":
            del values["loss"]["quantiles"]
        for parameter in values.get("physics", {}).get("parameters", {}).values():
            parameter.update(kind=None, lower=None, upper=None)  # The table of parameters has these.
        weights = sum(weight.numel() for weight in models[0].network.parameters())
        which = f"The first of the {len(models)} checkpoints" if len(models) > 1 else "The model"
        yield Text(f"{which} has {weights:,} weights, and was trained with these settings.")
        yield from setting_keys(values)


def setting_keys(values: dict[str, Any]) -> Iterator[Keys]:
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    first_keys: dict[str, str] = {}
    for key, text in flattened(values):
        first = first_keys.setdefault(text, key)
        group, name = key.split(".", 1) if "." in key else ("other", key)
        groups[group][name] = f"(as {first})" if first != key and len(text) > REPEATED_LETTERS else text
    yield from (Keys(*group) for group in groups.items())


class Data(Section[Subject]):
    title = "Data"

    def compute(self) -> Iterator[Part]:
        subject = self.subject
        info, index, time_axis = subject.task.info, subject.index, subject.index.time_axis
        window_text = info.window.describe(time_axis)
        facts = [f"Steps of {time_axis.span()} in the {time_axis.calendar} calendar.", f"A window is {window_text}."]
        if isinstance(info.source.domain, Grid):
            facts.append(f"The grid has {info.source.domain}.")
        facts += [f"{len(subject.windows):,} forecasts were scored."] * bool(subject.horizon)
        yield Text("Simulated data. " * index.synthetic + " ".join(facts))
        spans = {
            split: [(each.site, each.first, each.last) for each in info.segments if each.split == split]
            for split in SHARES
        }
        if subject.split not in SHARES:
            firsts, ends = index.stretches(subject.scored)
            spans["scored here"] = list(
                zip(index.site_of[firsts], index.times[firsts], index.times[ends - 1], strict=True)
            )
        rows = []
        for split, each in spans.items():
            sites, firsts, lasts = map(np.array, zip(*each, strict=True))
            dates = [time_axis.format(time).replace("T", " ") for time in (firsts.min(), lasts.max())]
            rows.append([split, *dates, f"{len(set(sites)):,}"])
        columns = ["split", "earliest", "latest"]
        if any(index.sites):
            columns.append("sites")
        yield Table("Periods", columns, [row[: len(columns)] for row in rows])
        rows = []
        groups = [(role[:-1], tuple(names), info) for role, names in info.roles.as_keys().items()]
        groups += [("map", each.roles.names, each) for each in info.paired.values()]
        for role, names, source in groups:
            for name in names:
                attributes, statistics = source.attributes[name], source.statistics[name]
                meaning = attributes.get("long_name") or attributes.get("standard_name", "")
                mean = "–" if statistics.transform else number(statistics.mean)
                rows.append([name, role, meaning, source.units(name), mean, number(statistics.variance**0.5)])
        columns = ["variable", "role", "meaning", "units", "training mean", "standard deviation"]
        yield Table("Variables", columns, rows, words=(0, 1, 2, 3))
