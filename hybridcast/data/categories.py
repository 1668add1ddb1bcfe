"""Statics that are categories: which they are, the classes that training sees, and those of new data."""

import json
import logging
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import xarray as xr

from hybridcast.core.categories import (
    CLASSES,
    IGBP,
    LEGEND,
    classes_of,
    code_of,
    decoded,
    encoded,
    is_word,
    with_classes,
)
from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError, counted, did_you_mean, listing
from hybridcast.core.terminal import pasteable
from hybridcast.data.folds import NOT_IN_TRAINING
from hybridcast.data.roles import Roles, static_values
from hybridcast.data.store import Index
from hybridcast.io.missing import key_for

log = logging.getLogger(__name__)
# A model gets an input for each class, up to so many of the commonest.
MAX_CLASSES = 100
PACKING_ERROR = 0.01


def _static(variable: xr.DataArray) -> xr.DataArray:
    return static_values(variable).compute(scheduler="synchronous")


def _whole(codes: np.ndarray) -> np.ndarray:
    """Round the codes if all of them are nearly whole numbers, as they are after unpacking."""
    rounded = codes.round() + 0.0  # The sum turns −0 into 0.
    return codes if (np.abs(codes - rounded) > PACKING_ERROR).any() else rounded


def _relabelled(static: xr.DataArray, labels: Mapping[str, str]) -> xr.Variable:
    """Return a static as a category in which each of the `labels` is replaced, and others stay as they are."""
    if CLASSES not in static.attrs:
        static = static.copy(data=_whole(static.to_numpy()))
    present = classes_of(static.attrs if CLASSES in static.attrs else encoded(static.to_numpy())[1])
    positions, codes = np.unique(static.to_numpy(), return_inverse=True)
    new = [labels.get(label, label) for label in decoded(positions, with_classes(present)).tolist()]
    values = np.array([code_of(label) for label in new], np.float32)[codes].reshape(static.shape)
    kept = {key: value for key, value in static.attrs.items() if key not in (LEGEND, "units")}
    return xr.Variable(static.dims, values, kept | with_classes(new))


def _legend(variable: xr.DataArray) -> dict[str, str]:
    return json.loads(variable.attrs.get(LEGEND, "{}"))


def with_categories(tidy: xr.Dataset, roles: Roles, data: DataSettings) -> xr.Dataset:
    """Mark the numeric statics that are categories, according to `data.categories` or to their own attributes.

    A file declares a category by giving a meaning to every value. A mask with only two values stays numeric.
    """
    if varying := [name for name in data.categories if name in roles.varying]:
        raise UserError(f"data.categories names {varying[0]}, which varies in time. Only a static can be a category.")
    marked = {}
    for name in roles.statics:
        legend, is_declared = _legend(tidy[name]), name in (*data.categories, *data.legends)
        if CLASSES not in tidy[name].attrs and (is_declared or (len(legend) > 2 and not data.legacy_reading)):
            category = _relabelled(_static(tidy[name]), legend)
            if is_declared or set(classes_of(category.attrs)) <= set(legend.values()):
                marked[name] = category
    return tidy.assign(marked)


def check_categories(data: DataSettings, roles: Roles) -> None:
    """Refuse names in `data.categories` that the run doesn't read."""
    for name in data.categories:
        if name not in roles.names:
            raise UserError(
                f"data.categories names {name}, which is not in data.statics. List it there too. "
                f"{did_you_mean(name, roles.statics)}"
            )


def labels_of(name: str, index: Index) -> np.ndarray:
    """Return the (site, *space) labels of a static that is a category."""
    return decoded(index.statics[:, index.roles.statics.index(name)], index.attributes[name])


def fit_classes(name: str, labels: np.ndarray) -> dict[str, float]:
    """Return each class among training's labels, with its share of them."""
    counts = Counter(labels[labels != ""].tolist())
    if not counts:
        raise UserError(f"{name} {NOT_IN_TRAINING}")
    if len(counts) > MAX_CLASSES:
        log.warning(
            f"{name} has {len(counts):,} classes. The {MAX_CLASSES} commonest are told apart, and the others count "
            "as unknown."
        )
    kept = dict(counts.most_common(MAX_CLASSES))
    log.info(f"{name} is a category. Its classes in training are {listing(kept)}.")
    return {label: kept[label] / sum(kept.values()) for label in sorted(kept)}


def note_unknown_classes(name: str, labels: np.ndarray, known: Collection[str], sites: Sequence[str] = ()) -> None:
    """Warn of the labels that are not `known` from training, among those of `sites`, of a table's rows, or of maps."""
    found = []
    for label in sorted(set(np.unique(labels).tolist()) - {"", *known}):
        here = labels == label
        if here.ndim == 1 and len(sites):
            found.append(f"{label} (at {listing(np.array(sites)[here])})")
        else:
            found.append(f"{label} (in {counted(int(here.sum()), 'cell' if here.ndim > 1 else 'row')})")
    if found:
        log.warning(
            f"{name} has classes that the model has not learned: {listing(found)}. They are predicted as a place of "
            f"no particular class. It knows {listing(known)}."
        )


def _spelling(label: str) -> str:
    """Normalise a label's case and separators, and abbreviate IGBP classes, so that other files' labels match."""
    words = " ".join(re.split(r"[\s_/-]+", label.casefold())).strip()
    return next((short.lower() for short, name in IGBP.items() if name in (words, f"{words}s")), words)


def in_trained_classes(variable: xr.DataArray, trained: Mapping[str, str]) -> xr.Variable:
    """Relabel a category in new data with the classes of training. `trained` holds its attributes in training.

    A label matches a class of training if it differs only in letter case or underscores, or spells out an IGBP class.
    """
    name, known, given = variable.name, classes_of(trained), classes_of(variable.attrs)
    expects_words, words = any(map(is_word, known)), [label for label in given if is_word(label)]
    if words and not expects_words:
        raise UserError(f"{name} holds words here, such as {words[0]}, and held numbers in training. Give those.")
    if CLASSES not in trained:
        plain = variable.variable.copy(deep=False)
        plain.attrs = {key: value for key, value in variable.attrs.items() if key not in (CLASSES, LEGEND)}
        return plain
    category = xr.DataArray(_relabelled(_static(variable), _legend(variable) if expects_words else {}))
    given = classes_of(category.attrs)
    if given and all(map(is_word, known)) and not any(map(is_word, given)):
        key = f"data.legends.{key_for(str(name))}"
        legend = f"{key}={{1:{known[0]},2:{known[-1]}}}"
        raise UserError(
            f"{name} holds numbers here, such as {given[0]}, and its classes in training were {listing(known)}. Give "
            "it as text, or say what the codes mean: in its attributes flag_values and flag_meanings, or as in "
            f"{pasteable(legend)}. For MODIS's land cover, that is {key}=modis."
        )
    uses = Counter(map(_spelling, known))
    by_spelling = {_spelling(label): label for label in known if uses[_spelling(label)] == 1}
    return _relabelled(category, {label: by_spelling.get(_spelling(label), label) for label in {*given} - {*known}})
