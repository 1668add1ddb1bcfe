"""Units as files write them: reading, comparing and converting them.

A unit is read as a product of powers, and pint is asked only what each word means. No text from a file reaches pint's
evaluator, which would compute `9**9**9`, and pint is not loaded for units that are spelt alike.
"""

import itertools
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

# A word or a number, and its power.
Term = tuple[str, float]
Dimensions = dict[str, float]

GRAVITY = 9.80665  # m s-2, which turns a geopotential into a height.
LONGEST = 100
# Whole units, in any letter case. A table's units row is known by these and by the COMMON words.
PHRASES = {
    "degC": ("c", "°c", "oc", "degc", "deg c", "deg_c", "celsius", "degree c", "degrees c", "degrees celsius"),
    "degF": ("f", "°f", "degf", "deg f", "deg_f", "fahrenheit", "degrees fahrenheit"),
    "K": ("k", "kelvin"),
    "degree": ("°", "deg", "degree", "degrees"),
    "%": ("%", "percent", "pct"),
    "1": ("-", "1", "unitless", "dimensionless"),
    "inch": ("in", "inch", "inches"),
    "ft": ("feet",),
    "ft3 s-1": ("cfs", "cubic feet per second"),
    "m3 s-1": ("cms", "cumec", "cumecs", "cubic meters per second"),
    "mile h-1": ("mph", "mp/h"),
}
BY_PHRASE = {phrase: unit for unit, phrases in PHRASES.items() for phrase in phrases}
COMMON = re.compile(
    r"[munckhMd]?(m|g|mol|Pa|W|J|s|bar|L|V|S)|K|d|day|hr?|hour|min|sec|month|yr|year|l|in|inch|ft|mb|pp[mb]|kn"
)
SYMBOLS = {"d": "day", "hr": "h", "sec": "s", "yr": "year", "l": "L", "in": "inch", "mb": "mbar"}
# ECMWF's spellings that UDUNITS, and so CF, can't parse.
CF_SPELLINGS = {"(0 - 1)": "1", "~": "1", "dimensionless": "1", "m of water equivalent": "m"}
# Patterns and their replacements, in order. They leave words, numbers, powers, brackets and slashes.
REWRITES = (
    (r"\*\*", "^"),
    (r"\^[({]([-+]?[\d.]+)[)}]", r"^\1"),
    (r"\b10-(?=\d)", "10^-"),
    (r"(?i)^(0 ?- ?1|~|fraction)$", "1"),
    (r"(?i) of water( equivalent)?\b", ""),
    (r"(?i)\bper ?cent\b", "%"),
    (r"(?i)\bper\b", "/"),
    (r"(?i)(°|\bdeg(ree)?s?)[ _]?(c|celsius)\b", "degC"),
    (r"(?i)(°|\bdeg(ree)?s?)[ _]?(f|fahrenheit)\b", "degF"),
    (r"(?i)(°|\bdeg(ree)?s?)[ _]?(k|kelvin)\b", "K"),
    (r"(?i)\bdegrees?[ _]?(n|north|e|east|true)\b", "degree"),
    # Carbon fluxes name their substance. A mole of CO2 holds one of carbon, but a gram of it doesn't.
    (r"(mol)[ _]?(CO2|C)\b", r"\1"),
    (r"\b([a-zMPT]?g)[ _]?C\b", r"\1"),
    # Nobody means "per millisecond" by ms-1.
    (r"\b(c?m)s(?=\^?-\d)", r"\1 s"),
    (r"\b([kM]?[WJ]|k?g|[mun]?mol)m(?=\^?-\d)", r"\1 m"),
    (r"\bw(?=m?[ /.]*m\^?-?2)", "W "),
    (r"\bpp([mb])v\b", lambda found: "(umol/mol)" if found[1] == "m" else "(nmol/mol)"),
)
# Words, in any letter case, that pint lacks or takes for something else, such as coulombs, millibarns and picoyears.
MEANINGS = {
    "degC": ("c", "celsius"),
    "kelvin": ("k", "kelvin"),
    "pascal": ("pa", "pascal", "pascals"),
    "hectopascal": ("hpa", "mb", "mbar", "millibar", "millibars"),
    "kilopascal": ("kpa",),
    "meter": ("gpm", "meter", "meters", "metre", "metres"),
    "second": ("sec", "second", "seconds"),
    "hour": ("hr", "hour", "hours"),
    "day": ("d", "day", "days"),
    "year": ("y", "yr"),
    "sverdrup": ("sv",),
    "degree": ("°",),
    "percent": ("%",),
    "practical_salinity": ("psu",),
}
BY_WORD = {word: meaning for meaning, words in MEANINGS.items() for word in words}
# What turns a mass of a substance into a depth of it, or into moles.
SUBSTANCES = {"water": "1000 kg m-3", "carbon": "12.011 g mol-1"}
SUPERSCRIPT = re.compile("[⁺⁻]?[⁰¹²³⁴⁵⁶⁷⁸⁹]+")
TOKEN = re.compile(
    r"(?P<base>[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?(?![-+0-9])|[^\W\d]+|[%°()/])"
    r"(\^(?P<raised>[-+]?[0-9]+(\.[0-9]+)?)|(?P<attached>(?<![(/])[-+]?[0-9]+))?"
    r"(?:[\s*·⋅×]|\.(?![0-9]))*"
)


@dataclass(frozen=True)
class Conversion:
    """A change of unit: wanted = `scale` · given + `offset`. With `per_step`, the given value is a step's total."""

    scale: float = 1.0
    offset: float = 0.0
    per_step: bool = False

    @property
    def changes_values(self) -> bool:
        return not math.isclose(self.scale, 1) or abs(self.offset) > 1e-9


@dataclass(frozen=True)
class _Unit:
    """A unit whose value v is `size` · v + `zero` in pint's root units. A mass fraction is a `ratio_of` masses."""

    size: float
    dimensions: Dimensions
    zero: float = 0.0
    ratio_of: Dimensions | None = None


def same_units(first: str, second: str) -> bool:
    """Tell whether two spellings, such as `m s**-1` and `m/s`, are one unit."""
    found = rescaling(first, second)
    return found is not None and not found.changes_values


def rescaling(given: str, wanted: str) -> Conversion | None:
    """Convert between two units of one quantity. Return None if they are of different ones, or can't be read."""
    if given == wanted or (_terms(given) and _terms(given) == _terms(wanted)):
        return Conversion()
    source, target = _unit(given), _unit(wanted)
    if source is None or target is None or source.dimensions != target.dimensions:
        return None
    if source.ratio_of and target.ratio_of and source.ratio_of != target.ratio_of:
        return None
    return Conversion(source.size / target.size, (source.zero - target.zero) / target.size)


def conversion(given: str, wanted: str, step_seconds: int, substance: str | None = None) -> Conversion | None:
    """Convert as `rescaling` does, and also a step's total to a rate, and between the measures of a `substance`."""
    if plain := rescaling(given, wanted):
        return plain
    source, target = _unit(given), _unit(wanted)
    measure, step = _unit(SUBSTANCES[substance] if substance else "1"), _unit(f"{step_seconds} s")
    if source is None or target is None or measure is None or step is None:
        return None
    for power, per_step in itertools.product((0, 1, -1), (False, True)):
        candidate = _product([(source, 1), (measure, power), (step, -1 if per_step else 0)])
        if ((substance and power) or per_step) and candidate.dimensions == target.dimensions:
            return Conversion(candidate.size / target.size, per_step=per_step)
    return None


def size_in(wanted: str, written: object) -> float | None:
    """Give the size of a coordinate's unit, in any letter case: 0.01 for `hPa` and `PA`, or None if unrelated."""
    text = str(written or "")
    if text in ("", "1") or text.startswith("degree"):  # Most maps have these, and need no pint for them.
        return None
    found = rescaling(text, wanted) or rescaling(text.lower(), wanted)
    return found.scale if found else None


def is_unit(written: str) -> bool:
    """Tell whether a table's cell is plainly a unit. Rare units, and those with a number, may as well be names."""
    return _common_spelling(written) is not None


def spell_units(written: str) -> str:
    """Spell a table's unit as UDUNITS does: `W/m²` becomes `W m-2`. An uncommon one stays as it was written."""
    return _common_spelling(written) or _unbracketed(written)


def _unbracketed(written: str) -> str:
    return re.sub(r"^\(([^()]*)\)$|^\[(.*)\]$", r"\1\2", written.strip())


def _normalised(written: str) -> str:
    raised = SUPERSCRIPT.sub(r"^\g<0>", _unbracketed(written))
    return unicodedata.normalize("NFKC", raised).replace("μ", "u").replace("−", "-").strip()


def _common_spelling(written: str) -> str | None:
    if phrase := BY_PHRASE.get(_normalised(written).lower()):
        return phrase
    terms = _terms(written)
    # A letter straight after a number marks a name: `d2m` is a dew point.
    if not terms or re.search(r"[A-Za-z][0-9]+[A-Za-z]", written):
        return None
    if not all(COMMON.fullmatch(base) and abs(power) < 10 for base, power in terms):
        return None
    return " ".join(SYMBOLS.get(base, base) + ("" if power == 1 else f"{power:g}") for base, power in terms)


@lru_cache(maxsize=1024)
def _terms(written: str) -> list[Term] | None:
    """Read `kg/(m2 s)` as kg¹ m⁻² s⁻¹. Return None for text that is no product of powers."""
    if len(written) > LONGEST:
        return None
    text = _normalised(written)
    text = BY_PHRASE.get(text.lower(), text)
    for pattern, replacement in REWRITES:
        text = re.sub(pattern, replacement, text)
    text = text.strip()
    tokens = list(TOKEN.finditer(text))
    whole = "".join(token[0] for token in tokens) == text and text.count("(") == text.count(")")
    # A number after a word is no factor, but a date or a remark, as in `days since 2000`.
    if not whole or re.search(r"[^\W\d]\s+(?!1/)\d", text):
        return None
    unread = iter(tokens)
    terms = _group(unread)
    return terms if terms and next(unread, None) is None else None


def _group(tokens: Iterator[re.Match[str]]) -> list[Term]:
    """Read up to the closing bracket. All that follows a slash divides, as is meant by `W/m2 K`."""
    terms: list[Term] = []
    sign = 1
    for token in tokens:
        base, power = token["base"], float(token["raised"] or token["attached"] or 1)
        if base == ")":
            return [(inner, exponent * power) for inner, exponent in terms]
        if base == "/":
            sign = -1
        elif base == "(":
            terms += [(inner, exponent * sign) for inner, exponent in _group(tokens)]
        else:
            terms.append((base, power * sign))
    return terms


@lru_cache(maxsize=1024)
def _unit(written: str) -> _Unit | None:
    terms = _terms(written)
    if terms is None:
        return None
    factors = [(_Unit(float(base), {}) if base[0].isdecimal() else _word(base), power) for base, power in terms]
    try:
        unit = _product(factors)
        above = _product([(factor, power) for factor, power in factors if power > 0])
    except ArithmeticError:
        return None
    if not 1e-100 < unit.size < 1e100:
        return None
    # 0.1 degC is a temperature, and the degrees in degC day-1 are differences.
    named = [(factor, power) for factor, power in factors if factor.dimensions]
    zero = named[0][0].zero if len(named) == 1 and named[0][1] == 1 else 0.0
    return replace(unit, zero=zero, ratio_of=None if unit.dimensions else above.dimensions)


def _product(factors: list[tuple[_Unit, float]]) -> _Unit:
    dimensions: Dimensions = defaultdict(float)
    for factor, power in factors:
        for root, exponent in factor.dimensions.items():
            dimensions[root] += exponent * power
    size = math.prod(factor.size**power for factor, power in factors)
    return _Unit(size, {root: power for root, power in dimensions.items() if power})


def _word(word: str) -> _Unit:
    """Look a word up. One that pint lacks, or a logarithmic one such as dB, is a dimension of its own."""
    import pint

    registry, word = _registry(), BY_WORD.get(word.lower(), word)
    unknown = _Unit(1.0, {word: 1})
    try:
        name = registry.get_name(word)
        size, _ = registry.get_root_units(name, check_nonmult=False)
        zero = registry.Quantity(0.0, name).to_root_units()
    except (pint.PintError, ValueError):
        return unknown
    dimensions = dict(zero.unit_items())
    if zero.magnitude and dimensions != {"kelvin": 1}:
        return unknown
    return _Unit(float(size), dimensions, float(zero.magnitude))


@cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()
