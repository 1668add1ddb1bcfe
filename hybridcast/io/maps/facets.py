"""Finding which model, scenario, member and run a file's values are of: by dimensions, attributes or names."""

import itertools
import os
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import xarray as xr
from pandas.api.types import is_list_like

from hybridcast.core.errors import UserError, listing
from hybridcast.core.trajectories import (
    FACETS,
    MEMBER,
    MODEL,
    RUN,
    SCENARIO,
    SEPARATOR,
    TRAJECTORY,
    Facets,
    Trajectory,
    answers_to,
)
from hybridcast.io.maps.axes import ALL, format_label, labels, matching
from hybridcast.io.paths import file_id

# With this value of `data.trajectories`, whatever differs between the files' names and folders tells them apart.
BY_NAMES = "names"
# What dimensions, scalar coordinates and a table's columns are called.
COORDINATES = {
    MODEL: re.compile(r"models?|source_id|gcm|esm"),
    SCENARIO: re.compile(r"scenarios?|scen|experiment(_id)?|ssp|rcp|pathway"),
    MEMBER: re.compile(r"(ens(emble)?_?)?(members?|mem)(_id)?|number|reali[sz]ation|n?ens|ensemble|variant_label"),
    RUN: re.compile(rf"runs?(_id)?|sim(ulation)?|case|{TRAJECTORY}"),
}
# The global attributes of CMIP6, CMIP5 and CORDEX, of which the first that a file has is taken.
ATTRIBUTES = {
    MODEL: ("source_id", "model_id"),
    SCENARIO: ("experiment_id", "driving_experiment_id", "scenario"),
    MEMBER: (
        *("variant_label", "driving_variant_label", "driving_model_ensemble_member"),
        *("member_id", "ensemble_member", "member"),
    ),
    RUN: ("sub_experiment_id",),
}
DRIVING_MODELS = ("driving_source_id", "driving_model_id")
CMIP5_MEMBER = {"r": "realization", "i": "initialization_method", "p": "physics_version"}
UNSTATED = ("", "none", "n/a")
# What stands for a facet in the name of a file or a folder, between separators.
NAMES = {
    SCENARIO: (
        r"(?:esm-)?(?:ssp-?\d-?\d\.?\d|rcp-?\d\.?\d)(?:-(?:over|ext|low)[a-z0-9]*)?|hist(?:orical)?(?:-[a-z]+)?"
        r"|20c3m|picontrol|abrupt-?\d+xco2|1pctco2|amip"
    ),
    MEMBER: r"r\d+i\d+p\d+(?:f\d+)?|(?:member|mem|ensemble|ens|reali[sz]ation)[-_]?\d{1,3}",
    RUN: (
        r"(?:run|sim|simulation|exp|experiment|case|scenario|number)(?:[-_]?\d{1,3}|[-_][a-z]|(?-i:[A-Z]))"
        r"|[rm]\d{1,3}|control|ctrl"
    ),
}
DATES = re.compile(r"(?<!\d)(1[5-9]|2[0-3])\d\d([-_/T]?\d\d){0,5}(?!\d)")


@dataclass(frozen=True, eq=False)
class Part:
    """A dataset, or one position along each of its `dims` of members or scenarios, with what it is of."""

    dataset: xr.Dataset
    facets: dict[str, str]
    whole: xr.Dataset
    dims: tuple[Hashable, ...] = ()


def facet_of(name: Hashable) -> str | None:
    """Return the facet that a dimension, a coordinate or a column of this name gives."""
    return next((facet for facet, pattern in COORDINATES.items() if pattern.fullmatch(str(name).lower())), None)


def as_value(facet: str, text: object) -> str:
    """Make a facet's value of a text. A bare number gets the facet's name, so that it never looks like a year."""
    value = str(text).strip().replace(SEPARATOR, "_")
    return f"{facet}{value}" if re.fullmatch(r"[-\d.]+", value) else value


def find_parts(datasets: Sequence[xr.Dataset], told_by: bool | str | None) -> list[Part]:
    """Split the datasets along their dimensions of members and scenarios, and find what each part is of.

    `told_by` is `data.trajectories`, which may name a further dimension or attribute.
    """
    named = named_facets([str(each.encoding["source"]) for each in datasets])
    stated = [_stated_facets(each, told_by) for each in datasets]
    for facet in NAMES:
        # Files that were made from one template have its attributes, whatever they hold.
        trusts_names = _count(named, facet) > _count(stated, facet)
        for own, by_name in zip(stated, named, strict=True):
            if facet in by_name and (trusts_names or facet not in own):
                own[facet] = by_name[facet]
    if told_by == BY_NAMES:
        for own, words in zip(stated, _distinctive_words(datasets, stated), strict=True):
            own.update({RUN: as_value(RUN, words)} if words else {})
    return [part for each, own in zip(datasets, stated, strict=True) for part in _split(each, own, told_by)]


def _count(facets: Sequence[Facets], facet: str) -> int:
    return len({each[facet] for each in facets if facet in each})


def _stated_facets(dataset: xr.Dataset, told_by: bool | str | None) -> dict[str, str]:
    attrs = {key: str(value) for key, value in dataset.attrs.items() if str(value).strip().lower() not in UNSTATED}
    facets = {}
    for facet, keys in ATTRIBUTES.items():
        if values := [attrs[key] for key in ((told_by, *keys) if facet == RUN else keys) if key in attrs]:
            facets[facet] = as_value(facet, values[0])
    if MEMBER not in facets and CMIP5_MEMBER["r"] in attrs:
        facets[MEMBER] = "".join(letter + attrs[key] for letter, key in CMIP5_MEMBER.items() if key in attrs)
    if MODEL in facets and (driving := [attrs[key] for key in DRIVING_MODELS if key in attrs]):
        facets[MODEL] = as_value(MODEL, f"{driving[0]}_{facets[MODEL]}")
    return facets


def _below_common_folder(files: Sequence[str]) -> tuple[str, list[str]]:
    """Return the name of the folder that holds all the files, and their paths within it without the suffix."""
    folders = [re.split(r"[/\\]", file)[:-1] for file in files]
    common = os.path.commonprefix(folders)  # noqa: RUF071 (these are lists of names, and not text)
    paths = ["/".join([*folder[len(common) :], file_id(file)]) for folder, file in zip(folders, files, strict=True)]
    return common[-1] if common else "", paths


def named_facets(files: Sequence[str]) -> list[dict[str, str]]:
    """Find the scenarios, members and runs that the files' names, or else their folders' names, give."""
    root, paths = _below_common_folder(files)
    facets: list[dict[str, str]] = [{} for _ in files]
    for facet, words in NAMES.items():
        pattern = re.compile(rf"(?<![a-z0-9])(?:{words})(?![a-z0-9])", re.IGNORECASE)
        found = [pattern.findall(path) for path in paths]
        for own, values in zip(facets, found if any(found) else [pattern.findall(root)] * len(files), strict=True):
            own.update({facet: values[-1]} if values else {})
    return facets


def _distinctive_words(datasets: Sequence[xr.Dataset], facets: Sequence[Facets]) -> list[str]:
    """Return what is left of each file's path without its dates, variables and facets, and what all paths have."""
    _, paths = _below_common_folder([str(each.encoding["source"]) for each in datasets])
    words = []
    for path, dataset, own in zip(paths, datasets, facets, strict=True):
        for known in (*map(str, dataset.data_vars), *(value for facet, value in own.items() if facet != RUN)):
            path = re.sub(rf"(?<![a-z0-9]){re.escape(known)}(?![a-z0-9])", "/", path, flags=re.IGNORECASE)
        words.append(dict.fromkeys(re.findall(r"[^\W_]+(?:\.\d+)?", DATES.sub("/", path))))
    timed = [own for own, each in zip(words, datasets, strict=True) if any(v.ndim > 2 for v in each.values())]
    common = set.intersection(*map(set, timed or words))
    return ["_".join(word for word in own if word not in common) for own in words]


def _facet_along(dataset: xr.Dataset, name: Hashable, told_by: bool | str | None) -> str | None:
    coordinate = dataset.variables.get(name)
    if name == told_by:
        return RUN
    if coordinate is not None and coordinate.dtype.kind in "Mm":  # A forecast's run is a time.
        return None
    is_member = coordinate is not None and coordinate.attrs.get("standard_name") == "realization"
    return MEMBER if is_member else facet_of(name)


def _split(dataset: xr.Dataset, facets: Facets, told_by: bool | str | None) -> Iterator[Part]:
    dims = tuple(dim for dim in dataset.dims if _facet_along(dataset, dim, told_by))
    labelled = dataset.assign_coords({dim: labels(dataset, dim) for dim in dims}) if dims else dataset
    for positions in itertools.product(*(range(dataset.sizes[dim]) for dim in dims)):
        part = labelled.isel(dict(zip(dims, positions, strict=True))) if dims else dataset
        part.encoding = dataset.encoding
        found: dict[str, list[str]] = {}
        for name, coordinate in part.coords.items():
            if not coordinate.ndim and (facet := _facet_along(part, name, told_by)):
                found.setdefault(facet, []).append(as_value(facet, format_label(labels(part, name)[0])))
        if TRAJECTORY in dims and len(found) > 1:  # Its labels repeat the facets beside it, as `read` gives them.
            found[RUN].remove(as_value(RUN, labels(part, TRAJECTORY)[0]))
        own = {facet: "_".join(values) for facet, values in found.items() if any(values)}
        yield Part(part, {**facets, **own}, dataset, dims)


def facet_keys(datasets: Sequence[xr.Dataset], parts: Sequence[Part], select: Mapping[str, Any]) -> list[str]:
    """List the keys of `data.select` that choose by a facet, and are no coordinate of the files."""
    coordinates = {str(name) for dataset in datasets for name in (*dataset.dims, *dataset.coords)}
    stated = {facet for part in parts for facet in part.facets}
    return [key for key in select if key not in coordinates and (facet_of(key) in stated or key == TRAJECTORY)]


def chosen(part: Part, select: Mapping[str, Any], by_facet: Sequence[str]) -> bool:
    """Tell whether `data.select` keeps a part. It does if the part says nothing of what is chosen."""
    for key, wanted in select.items():
        if key in by_facet:
            if not any(_answers(part.facets, key, word) for word in _words(wanted)):
                return False
        elif is_scalar(part, key) and not matching(labels(part.dataset, key), wanted).any():
            return False
    return True


def is_scalar(part: Part, key: str) -> bool:
    """Tell whether a key is a coordinate that says which trajectory the part is of."""
    coordinate = part.dataset.coords.get(key)
    return coordinate is not None and not coordinate.ndim and (key in part.dims or facet_of(key) is not None)


def _words(wanted: Any) -> list[str]:
    return [str(word) for word in (wanted if is_list_like(wanted) else [wanted])]


def _answers(facets: Facets, key: str, word: str) -> bool:
    if key == TRAJECTORY:
        return word == ALL or not facets or Trajectory(facets=dict(facets)).matches(word)
    facet = str(facet_of(key))
    return word == ALL or facet not in facets or answers_to(facets[facet], word)


def check_facets(parts: Sequence[Part], select: Mapping[str, Any], by_facet: Sequence[str]) -> None:
    """Refuse a value in `data.select` that none of the parts is of."""
    for key in by_facet:
        names = FACETS if key == TRAJECTORY else (str(facet_of(key)),)
        stated = [own for part in parts if (own := {name: part.facets[name] for name in names if name in part.facets})]
        for word in _words(select[key]):
            if stated and not any(_answers(own, key, word) for own in stated):
                available = listing(dict.fromkeys(SEPARATOR.join(own.values()) for own in stated))
                raise UserError(f"data.select.{key}={word} is not in the files, where {key} is {available}.")
