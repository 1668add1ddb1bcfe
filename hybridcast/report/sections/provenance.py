"""The settings and the data that the scores came from."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from hybridcast.core.domain import Grid
from hybridcast.core.settings import HYBRID
from hybridcast.data.splits import SHARES
from hybridcast.report.sections.base import Keys, Part, Table, Text, WindowSection, number
from hybridcast.tasks.rollout import RolloutTask

MAX_ITEMS = 60
REPEATED_LETTERS = 60
SECRET = re.compile(r"password|secret|credential|(^|_)(token|key)$", re.IGNORECASE)
HIDDEN = "(hidden)"


def flattened(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield keys and values as a command line has them. Empty ones are left out, and credentials are hidden."""
    for key, value in values.items():
        if SECRET.search(str(key)) and value:
            yield f"{prefix}{key}", HIDDEN
        elif isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        elif value not in (None, []):
            yield f"{prefix}{key}", _written(value)


def _written(value: Any) -> str:
    if isinstance(value, list):
        more = [f"and {len(value) - MAX_ITEMS} more"] if len(value) > MAX_ITEMS else []
        return f"[{', '.join([*map(_written, value[:MAX_ITEMS]), *more])}]"
    if isinstance(value, str) and "://" in value:
        return re.sub(r"\?.*=.*", f"?{HIDDEN}", re.sub(r"://[^/]*@", f"://{HIDDEN}@", value))
    return str(value).lower() if isinstance(value, bool) else str(value)


class Settings(WindowSection):
    title = "Settings"

    def compute(self) -> Iterator[Part]:
        models = self.task.tasks
        settings = models[0].settings
        values = settings.model_dump(mode="json")
        if settings.model.kind != HYBRID:
            del values["physics"]
        if settings.model.members == 1:
            del values["ensemble"]
        if not isinstance(models[0], RolloutTask):
            del values["rollout"]
        if settings.loss.kind != "quantile":
            del values["loss"]["quantiles"]
        for parameter in values.get("physics", {}).get("parameters", {}).values():
            parameter.update(kind=None, lower=None, upper=None)  # The table of parameters has these.
        weights = sum(weight.numel() for weight in models[0].network.parameters())
        which = f"The first of the {len(models)} checkpoints" if len(models) > 1 else "The model"
        size = f" has {weights:,} weights, and" if weights else ""
        yield Text(f"{which}{size} was trained with these settings.")
        yield from setting_keys(values)


def setting_keys(values: dict[str, Any]) -> Iterator[Keys]:
    """Yield the settings by group. A long value that is repeated points to its first key."""
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    first_keys: dict[str, str] = {}
    for key, text in flattened(values):
        first = first_keys.setdefault(text, key)
        group, name = key.split(".", 1) if "." in key else ("other", key)
        groups[group][name] = f"(as {first})" if first != key and len(text) > REPEATED_LETTERS else text
    yield from (Keys(*group) for group in groups.items())


class Data(WindowSection):
    title = "Data"

    def compute(self) -> Iterator[Part]:
        info, index, time_axis = self.task.info, self.index, self.time_axis
        window_text = info.window.describe(time_axis)
        facts = [f"Steps of {time_axis.span()} in the {time_axis.calendar} calendar.", f"A window is {window_text}."]
        if isinstance(info.source.domain, Grid):
            facts.append(f"The grid has {info.source.domain}.")
        if self.horizon:
            facts.append(f"{len(self.windows):,} forecasts were scored.")
        yield Text(" ".join(["Simulated data.", *facts] if index.synthetic else facts))
        spans = {split: [(each.site, each.first, each.last) for each in info.segments_of(split)] for split in SHARES}
        if self.evaluation.split not in SHARES:
            stretches = zip(*index.stretches(self.scored_rows), strict=True)
            spans["scored here"] = [(index.site_of[first], *index.times[[first, end - 1]]) for first, end in stretches]
        rows = []
        for split, each in spans.items():
            sites, firsts, lasts = zip(*each, strict=True)
            rows.append([split, self.date(min(firsts)), self.date(max(lasts)), f"{len(set(sites)):,}"])
        columns = ["split", "earliest", "latest", "sites"] if any(index.sites) else ["split", "earliest", "latest"]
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
