"""Telling which of an archive's variables forecasts which of a run's, and giving them the run's names."""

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


def forecast_of(name: str, variables: Mapping[str, bool]) -> str | None:
    """Find the variable that forecasts the one with this name. `variables` says which of them have members.

    Its name has the same words, as `t2m_ens` has those of `t2m_obs`. An ensemble comes before its mean, and that
    before a single run.
    """
    words = vocabulary.words_in(short_name(name)) - vocabulary.OBSERVED_WORDS
    ranks = {}
    for other, has_members in variables.items():
        own = vocabulary.words_in(short_name(other))
        further = own - words
        is_other_quantity = further & vocabulary.SPREAD_WORDS or any(map(vocabulary.OTHER_QUANTITY.fullmatch, further))
        if other == name or (words <= own and not is_other_quantity):
            is_alike = not words or further <= vocabulary.FORECAST_WORDS | vocabulary.MEAN_WORDS
            is_marked = bool(further & vocabulary.FORECAST_WORDS)
            is_mean = bool(further & vocabulary.MEAN_WORDS)
            ranks[other] = is_alike, has_members, is_marked, not further, is_mean, bool(further & QUALIFIERS)
    best = [other for other, rank in ranks.items() if rank == max(ranks.values())]
    return best[0] if len(best) == 1 else None


def paired(parts: Sequence[Part], stated: Mapping[str, Sequence[str]], wanted: Collection[str]) -> dict[str, list[str]]:
    """Return the archive's variables for each of the run's, as they are `stated`, or else for the `wanted` ones."""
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
        if other := forecast_of(name, free):
            pairs[name] = [other]
            taken.add(other)
    return pairs


def renamed(parts: Sequence[Part], pairs: Mapping[str, Sequence[str]]) -> list[Part]:
    """Give the parts the run's names. Several variables that forecast one become its members."""
    variables, result = by_name(parts), []
    for name, others in pairs.items():
        for other in others:
            for part in variables[other]:
                result.append(replace(_as_member(part, other) if len(others) > 1 else part, name=name))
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
