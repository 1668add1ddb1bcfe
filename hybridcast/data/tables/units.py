"""Units as tables write them, spelled as UDUNITS does."""

import re
import unicodedata

SPELLINGS = {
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
    "W m-2": ("wm-2",),
    "umol m-2 s-1": ("umolm-2s-1",),
    "mile h-1": ("mph", "mp/h"),
}
BY_SPELLING = {spelling: unit for unit, spellings in SPELLINGS.items() for spelling in spellings}
SYMBOLS = {"d": "day", "hr": "h", "sec": "s", "yr": "year", "l": "L", "in": "inch", "gC": "g", "mb": "mbar"}
FACTOR = re.compile(
    r"((?:[munckhMd]?(?:m|g|mol|Pa|W|J|s|bar|L|V|S))|K|d|day|hr?|hour|min|sec|month|yr|year|l|in|inch|ft|gC|mb|pp[mb]|kn)"
    r"(?:\^|\*\*)?(-?\d)?"
)


def _recognise(written: str) -> str | None:
    text = unicodedata.normalize("NFKC", written).replace("μ", "u").replace("−", "-").strip(" ()[]")
    if text.lower() in BY_SPELLING:
        return BY_SPELLING[text.lower()]
    factors = []
    for depth, part in enumerate(text.split("/")):
        for word in re.split(r"[ .·]+|(?<!\*)\*(?!\*)", part.strip(" ()")):
            if not (found := FACTOR.fullmatch(word)):
                return None
            power = int(found[2] or 1) * (-1 if depth else 1)
            factors.append(SYMBOLS.get(found[1], found[1]) + ("" if power == 1 else str(power)))
    return " ".join(factors)


def is_unit(written: str) -> bool:
    return _recognise(written) is not None


def spell_units(written: str) -> str:
    """`W/m²` becomes `W m-2`. What is not recognised stays as it was written."""
    return _recognise(written) or re.sub(r"^[(\[](.*)[)\]]$", r"\1", written.strip())
