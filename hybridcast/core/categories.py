"""How the classes of a category, such as a kind of vegetation, are held as numbers.

A class's code follows from its label alone, so it is the same in every file, store and model. A number that float32
holds exactly is its own code, and any other label gets a hash. The codes belong to the checkpoint's format.
"""

import json
import re
import unicodedata
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd

from hybridcast.core.errors import UserError

# The attribute that marks a category, and lists its labels as JSON.
CLASSES = "classes"
# The attribute that has the meaning of each of a file's own codes as JSON, from CF's flag_values and flag_meanings.
LEGEND = "legend"
# These labels mean a missing class. They are fewer than the words for a missing number, since `M` and `none` may well
# be classes.
NO_CLASS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "-", "--", "-999", "-9999"})
# The IGBP's classes in the order in which MODIS numbers them, as FLUXNET abbreviates them and as maps spell them out.
IGBP = {
    "ENF": "evergreen needleleaf forests",
    "EBF": "evergreen broadleaf forests",
    "DNF": "deciduous needleleaf forests",
    "DBF": "deciduous broadleaf forests",
    "MF": "mixed forests",
    "CSH": "closed shrublands",
    "OSH": "open shrublands",
    "WSA": "woody savannas",
    "SAV": "savannas",
    "GRA": "grasslands",
    "WET": "permanent wetlands",
    "CRO": "croplands",
    "URB": "urban and built up lands",
    "CVM": "cropland natural vegetation mosaics",
    "SNO": "permanent snow and ice",
    "BSV": "barren",
    "WAT": "water bodies",
}
NUMBER = re.compile(r"[-+]?\d+(\.\d*)?")


def label_of(value: Any) -> str:
    """Return a cell's label, without padding or the `.0` of a whole number. It is empty if the class is missing."""
    if isinstance(value, bytes):
        value = value.decode("utf-8", "replace")
    if isinstance(value, float | np.floating):
        value = np.format_float_positional(value)
    text = "" if pd.isna(value) else unicodedata.normalize("NFC", " ".join(str(value).replace("\0", "").split()))
    if NUMBER.fullmatch(text):
        text = np.format_float_positional(float(text), trim="-")
    return "" if text.lower() in NO_CLASS else text


def is_word(label: str) -> bool:
    return not NUMBER.fullmatch(label)


def code_of(label: str) -> float:
    """Return a label's code, which float32 holds exactly. Codes of words lie below −8 million, far from numbers."""
    if not label:
        return np.nan
    if not is_word(label) and label_of(np.float32(label)) == label:
        return float(np.float32(label))
    digest = zlib.crc32(label.encode())
    return -float((2**23 + digest % 2**23) * 2 ** (digest >> 28))


def classes_of(attributes: Mapping[Any, Any]) -> list[str]:
    """Return the labels of a variable's classes, or an empty list if it is not a category."""
    return json.loads(attributes.get(CLASSES, "[]"))


def with_classes(labels: Iterable[str]) -> dict[str, str]:
    """Return the attribute of a category that has these labels."""
    by_code: dict[float, str] = {}
    for label in sorted(set(labels) - {""}):
        if by_code.setdefault(code_of(label), label) != label:
            raise UserError(f"The classes {by_code[code_of(label)]} and {label} can't be told apart. Rename one.")
    return {CLASSES: json.dumps(list(by_code.values()))}


def encoded(values: Any) -> tuple[np.ndarray, dict[str, str]]:
    """Turn an array of words or numbers into float32 codes of the same shape, and the attribute that lists them."""
    values = np.asarray(values)
    positions, distinct = pd.factorize(values.ravel())
    labels = [label_of(each) for each in distinct]
    codes = np.array([*map(code_of, labels), np.nan], np.float32)
    return codes[positions].reshape(values.shape), with_classes(labels)


def decoded(codes: np.ndarray, attributes: Mapping[Any, Any]) -> np.ndarray:
    """Turn a category's codes into their labels, which are empty where the class is missing."""
    labels = classes_of(attributes)
    positions = pd.Index([code_of(label) for label in labels], float).get_indexer(pd.Index(codes.ravel(), float))
    return np.array([*labels, ""])[positions].reshape(codes.shape)


def legend_of(attributes: Mapping[Any, Any]) -> dict[str, str]:
    """Return the attribute with the meanings of a variable's codes, if its file gives them."""
    if LEGEND in attributes:
        return {LEGEND: str(attributes[LEGEND])}
    codes, meanings = attributes.get("flag_values", ()), attributes.get("flag_meanings", ())
    codes = re.findall(r"-?\d+(?:\.\d+)?", codes) if isinstance(codes, str) else np.ravel(codes).tolist()
    meanings = meanings.replace(",", " ").split() if isinstance(meanings, str) else list(meanings)
    if not codes or len(codes) != len(meanings) or "flag_masks" in attributes:
        return {}
    return with_legend(dict(zip(codes, meanings, strict=True)))


def with_legend(meanings: Mapping[Any, str] | Literal["modis"]) -> dict[str, str]:
    """Return the attribute of a variable whose codes have these meanings."""
    meanings = dict(enumerate(IGBP, 1)) if isinstance(meanings, str) else meanings
    return {LEGEND: json.dumps({label_of(code): label_of(meaning) for code, meaning in meanings.items()})}
