"""Matching the variables of an archive of forecasts to the run's targets and forcings, by their names."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.io.forecasts import vocabulary
from hybridcast.io.forecasts.parts import MEMBER, Labels, Part, by_name, members_of
from hybridcast.io.maps.names import short_name
from hybridcast.io.tables.table import match_names

# The attribute of an ensemble's standard deviation that names the variable which it is the spread of.
SPREAD_OF = "spread_of"
QUALIFIERS = vocabulary.FORECAST_WORDS | vocabulary.MODEL_WORDS | vocabulary.MEAN_WORDS


def forecasts_of(name: str, variables: Mapping[str, bool]) -> list[str]:
    """Find the archive's variables that forecast `name`. `variables` says whether each one has ensemble members.

    A forecast's name contains the words of `name`, as `t2m_ens` contains those of `t2m_obs`, or else their synonyms. An
    ensemble is preferred to its mean, and a mean to a single run. Single runs that are named after different weather
    models are returned together.
    """
    for synonyms in {}, vocabulary.SYNONYMS:
        words = _words(name, synonyms) - vocabulary.OBSERVED_WORDS
        own = {other: _words(other, synonyms) for other in variables}
        further = {other: each - words for other, each in own.items() if words <= each}
        further = {other: each for other, each in further.items() if other == name or not _is_other_quantity(each)}
        if not further:
            continue
        ranks = {other: _rank(each, variables[other], bool(words)) for other, each in further.items()}
        best = [other for other, rank in ranks.items() if rank == max(ranks.values())]
        by_model = [other for other, each in further.items() if len(each) == 1 and min(each).isalpha()]
        is_single_run = not variables[best[0]] and further[best[0]] and further[best[0]] <= vocabulary.MODEL_WORDS
        if words and is_single_run and len(by_model) > 1:
            return by_model
        return best if len(best) == 1 else []
    return []


def _words(name: str, synonyms: Mapping[str, str]) -> frozenset[str]:
    return frozenset(synonyms.get(word, word) for word in vocabulary.words_in(short_name(name)))


def _is_other_quantity(words: frozenset[str]) -> bool:
    return bool(words & vocabulary.SPREAD_WORDS) or any(map(vocabulary.OTHER_QUANTITY.fullmatch, words))


def _rank(further: frozenset[str], has_members: bool, is_named: bool) -> tuple[bool, ...]:
    """Return a sort key for a candidate forecast, from the `further` words in its name. A higher key is better.

    `is_named` is false if the run's variable is only called `obs` or the like, which says nothing of the quantity.
    """
    is_alike = not is_named or further <= vocabulary.FORECAST_WORDS | vocabulary.MEAN_WORDS
    is_marked, is_mean = bool(further & vocabulary.FORECAST_WORDS), bool(further & vocabulary.MEAN_WORDS)
    return is_alike, has_members, is_marked, not further, is_mean, bool(further & QUALIFIERS)


def paired(parts: Sequence[Part], stated: Mapping[str, Sequence[str]], wanted: Collection[str]) -> dict[str, list[str]]:
    """Map each of the run's variables to its forecasts: first those that are `stated`, then those found by name."""
    variables = {name: bool(members_of(own)) for name, own in by_name(parts).items()}
    pairs = {}
    for name, others in stated.items():
        found = match_names(others, variables, "data.forecasts")
        if lacking := [other for other in others if other not in found]:
            hint = did_you_mean(lacking[0], variables)
            raise UserError(f"data.forecasts.names.{name}: the archive has no {lacking[0]}. {hint}")
        pairs[name] = list(found.values())
    taken = {other for others in pairs.values() for other in others}
    # A name that says less, as `precip` does beside `precip_gfs`, chooses last.
    for name in sorted(set(wanted) - set(stated), key=lambda name: (-len(vocabulary.words_in(name)), name)):
        free = {other: each for other, each in variables.items() if other not in taken}
        if others := forecasts_of(name, free):
            pairs[name] = others
            taken.update(others)
    unnamed = [other for other in variables if vocabulary.words_in(other) <= vocabulary.FORECAST_WORDS]
    if not pairs and len(wanted) == len(unnamed) == 1:
        return dict.fromkeys(wanted, unnamed)
    return pairs


def renamed(parts: Sequence[Part], pairs: Mapping[str, Sequence[str]]) -> list[Part]:
    """Give the parts the run's names. Several variables that forecast one become its members."""
    variables, result = by_name(parts), []
    for name, others in pairs.items():
        shared = re.sub(r"[^\W_]*$", "", os.path.commonprefix(list(others)))  # noqa: RUF071 (these are no paths)
        for other in others:
            for part in variables[other]:
                result.append(
                    replace(_as_member(part, other.removeprefix(shared)) if len(others) > 1 else part, name=name)
                )
    used = {*pairs, *(other for others in pairs.values() for other in others)}
    for part in (each for each in parts if each.name not in used):
        words = vocabulary.words_in(part.name)
        for name, others in pairs.items():
            if words & vocabulary.SPREAD_WORDS and _quantity(part.name) == _quantity(others[0]):
                part = replace(part, attrs={**part.attrs, SPREAD_OF: name})
        result.append(part)
    return result


def _quantity(name: str) -> frozenset[str]:
    return vocabulary.words_in(name) - QUALIFIERS - vocabulary.SPREAD_WORDS


def _as_member(part: Part, label: str) -> Part:
    own = part.labels.get(MEMBER)
    labels = Labels(f"{label}_" + own.values, own.codes) if own and len(own.values) > 1 else Labels.of(label)
    return replace(part, labels={**part.labels, MEMBER: labels})
