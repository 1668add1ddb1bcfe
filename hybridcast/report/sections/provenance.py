"""The settings and the data that the scores came from."""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import yaml

from hybridcast.data.roles import ROLES
from hybridcast.data.splits import SHARES
from hybridcast.report.parts import Part, Section, Table, Text, number
from hybridcast.report.subject import Results
from hybridcast.settings import HYBRID
from hybridcast.tasks.committee import Committee

MOST_ITEMS = 60
SECRET = re.compile(r"password|secret|credential|(^|_)(token|key)$", re.IGNORECASE)
HIDDEN = "(hidden)"


def shareable(value: Any) -> Any:
    """Settings without their empty keys, their long lists' ends, or what lets someone in to a store."""
    if isinstance(value, dict):
        kept = {key: HIDDEN if each and SECRET.search(str(key)) else shareable(each) for key, each in value.items()}
        return {key: each for key, each in kept.items() if each not in (None, [], {})}
    if isinstance(value, list):
        return [
            *map(shareable, value[:MOST_ITEMS]),
            *[f"and {len(value) - MOST_ITEMS} more"] * (len(value) > MOST_ITEMS),
        ]
    if isinstance(value, str) and "://" in value:
        return re.sub(r"\?.*=.*", f"?{HIDDEN}", re.sub(r"://[^/]*@", f"://{HIDDEN}@", value))
    return value


class _Dumper(yaml.SafeDumper):
    """Lists on a line, and mappings as blocks."""


_Dumper.add_representer(list, lambda dumper, items: dumper.represent_sequence("tag:yaml.org,2002:seq", items, True))


class Settings(Section):
    title = "Settings"

    def parts(self, results: Results) -> Iterator[Part]:
        task = self.subject.task
        models = task.parts if isinstance(task, Committee) else [task]
        settings = models[0].settings
        unused = {"physics": settings.model.kind != HYBRID, "ensemble": settings.model.members == 1}
        unused["rollout"] = task.description.grid is None
        values = settings.model_dump(mode="json", exclude={key for key, idle in unused.items() if idle})
        if settings.loss.kind != "quantile":
            del values["loss"]["quantiles"]
        weights = sum(weight.numel() for weight in models[0].network.parameters())
        which = f"The first of the {len(models)} checkpoints" if len(models) > 1 else "The model"
        yield Text(f"{which} has {weights:,} weights, and was trained with these settings.")
        text = yaml.dump(shareable(values), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=math.inf)
        yield Text(text, "code")


class Data(Section):
    title = "Data"

    def parts(self, results: Results) -> Iterator[Part]:
        subject = self.subject
        description, index, clock = subject.task.description, subject.index, subject.index.clock
        frame = description.frame
        if frame.simulates:
            window = f"{frame.length} steps, of which the first {frame.past} warm up"
        else:
            window = f"{clock.span(frame.past)} of history, and {subject.ahead(frame.future)}"
        facts = [f"Steps of {clock.span()} in the {clock.calendar} calendar.", f"A window is {window}."]
        facts += [f"The grid has {index.grid}."] * bool(index.grid)
        facts += [f"{len(subject.windows):,} forecasts were scored."] * bool(subject.horizon)
        yield Text("Simulated data. " * index.simulated + " ".join(facts))
        spans = {
            split: [(each.site, each.first, each.last) for each in description.segments if each.split == split]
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
            dates = [clock.format(time).replace("T", " ") for time in (firsts.min(), lasts.max())]
            rows.append([split, *dates, *[f"{len(set(sites)):,}"] * (index.grid is None)])
        yield Table("Periods", ["split", "earliest", "latest", *["sites"] * (index.grid is None)], rows)
        rows = []
        for role in ROLES:
            for name in getattr(description.roles, role):
                attributes, statistics = description.attributes[name], description.statistics[name]
                meaning = attributes.get("long_name") or attributes.get("standard_name", "")
                mean = "–" if statistics.transform else number(statistics.mean)
                rows.append([name, role[:-1], meaning, subject.units(name), mean, number(statistics.variance**0.5)])
        columns = ["variable", "role", "meaning", "units", "training mean", "standard deviation"]
        yield Table("Variables", columns, rows, labels=4)
