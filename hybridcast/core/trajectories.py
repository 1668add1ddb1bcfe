"""Trajectories: the independent records of maps, such as an ensemble's members or a climate model's scenarios."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatchcase
from typing import Any

# The dimension along which a Dataset lists its trajectories, if it has several.
TRAJECTORY = "trajectory"
# The attribute of a tidy Dataset that describes its trajectories, as JSON.
TRAJECTORIES = "trajectories"
# Facets are the attributes that tell trajectories apart. A label lists them in this order.
FACETS = MODEL, SCENARIO, MEMBER, RUN = "model", "scenario", "member", "run"
SEPARATOR = "/"
# This matches the historical scenarios, which other scenarios continue.
HISTORICAL = re.compile(r"(esm)?hist(orical)?|20c3m")
Facets = Mapping[str, str]


def plain(value: str) -> str:
    """Drop the case and the punctuation of a facet's value, so that `SSP1-2.6` is `ssp126`."""
    return re.sub(r"[\s_.-]", "", value).lower()


def answers_to(value: str, word: str) -> bool:
    """Tell whether a user's word, which may have wildcards, means this value.

    The word `3` also means `member003`, and `r3` means `r3i1p1f1`.
    """
    value, word = plain(value), plain(word)
    if word.isdecimal():
        return bool(re.fullmatch(rf"(member|run|mem|ens|r)?0*{int(word)}(i\d+p\d+(f\d+)?)?", value))
    return fnmatchcase(value, word) or bool(re.fullmatch(r"r\d+", word) and value.startswith(f"{word}i"))


def is_historical(facets: Facets) -> bool:
    return bool(HISTORICAL.fullmatch(plain(facets.get(SCENARIO, ""))))


@dataclass(frozen=True)
class Trajectory:
    """One record of maps. A lone one has no `label`. `parent` is the label of the run that it goes on from."""

    label: str = ""
    facets: dict[str, str] = field(default_factory=dict)
    parent: str = ""

    @classmethod
    def of_label(cls, label: str) -> "Trajectory":
        """Make a trajectory of which only the label is known, as in a forecast's file."""
        return cls(label, {str(position): value for position, value in enumerate(label.split(SEPARATOR))})

    def matches(self, pattern: str) -> bool:
        """Tell whether the trajectory has every facet that a pattern names, such as `ssp585` or `ssp585/r2i1p1f1`."""

        def has(word: str) -> bool:
            return any(answers_to(value, word) for value in self.facets.values())

        return all(has(part) or all(map(has, part.split("_"))) for part in pattern.split(SEPARATOR) if part)

    def may_be(self, label: str) -> bool:
        """Tell whether this may be the trajectory that had this `label` in another set of files."""
        return not self.facets or self.matches(label)


def labels_of(facets: Sequence[Facets]) -> list[str]:
    """Label trajectories by the facets in which they differ."""
    varying = [name for name in FACETS if len({each.get(name) for each in facets}) > 1]
    return [SEPARATOR.join(each[name] for name in varying if name in each) for each in facets]


def may_be_same(label: str, other: str) -> bool:
    """Tell whether two labels may name one trajectory, as `ssp585`, `ssp585/r1i1p1f1` and an empty label do."""
    facets, other_facets = (set(each.split(SEPARATOR)) - {""} for each in (label, other))
    return facets <= other_facets or other_facets <= facets


def as_attribute(trajectories: Sequence[Trajectory]) -> dict[str, str]:
    """Return the attribute by which a tidy Dataset describes these trajectories."""
    return {TRAJECTORIES: json.dumps([asdict(each) for each in trajectories])}


def trajectories_of(tidy: Any) -> tuple[Trajectory, ...]:
    """Return the trajectories of a tidy Dataset of maps, of which there is at least one."""
    stored = tuple(Trajectory(**each) for each in json.loads(tidy.attrs.get(TRAJECTORIES, "[]")))
    if TRAJECTORY not in tidy.dims:
        return stored if len(stored) == 1 else (Trajectory(),)
    by_label = {each.label: each for each in stored}
    return tuple(by_label[str(label)] for label in tidy[TRAJECTORY].to_numpy())
