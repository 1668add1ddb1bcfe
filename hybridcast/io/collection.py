"""Collections of images or texts, and their split into training, validation and test samples."""

import hashlib
import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from hybridcast.core.errors import UserError, listing

log = logging.getLogger(__name__)
SPLITS = ("train", "val", "test")
HELD_OUT_SHARE = 0.15
# More groups than this make scoring slower, and hardly surer.
MAX_HELD_OUT = 5000


def hash_keys(items: Iterable[bytes]) -> np.ndarray:
    return np.array([int.from_bytes(hashlib.sha256(item).digest()[:7]) for item in items], dtype=np.int64)


def text_keys(texts: Iterable[str]) -> np.ndarray:
    return hash_keys(text.casefold().encode() for text in texts)


@dataclass(frozen=True)
class Collection:
    """Samples as the rows of a `table` of these columns, whose index points into the (image, band, y, x) `pixels`.

    name   an image's file, or the text itself
    label  its class or its translation; empty where that is unknown
    key    a hash of the content
    group  a hash that is shared by the samples which must stay in one split
    split  the split that the files give it; empty if they give none
    """

    table: pd.DataFrame
    target: str
    pixels: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: Any) -> "Collection":
        return replace(self, table=self.table.iloc[np.asarray(rows)])

    @property
    def names(self) -> list[str]:
        return self.table["name"].tolist()

    @property
    def labels(self) -> list[str]:
        return self.table["label"].tolist()

    def images(self) -> np.ndarray:
        assert self.pixels is not None
        return self.pixels[self.table.index].astype(np.float32)

    def only(self, kept: Any, reason: str) -> "Collection":
        """Keep the samples that the mask marks. `reason` says what is wrong with the others, as in "have no class"."""
        if not np.any(kept):
            raise UserError(f"data.path: all {len(self):,} samples {reason}.")
        if dropped := len(self) - int(np.sum(kept)):
            log.warning(f"{dropped:,} of {len(self):,} samples {reason}, and are left out.")
        return self[kept]

    def fingerprint(self) -> str:
        contents = self.table[["key", "label", "group", "split"]].to_csv(index=False)
        return hashlib.sha256(contents.encode()).hexdigest()[:32]


def split(collection: Collection, by_class: bool) -> dict[str, Collection]:
    """Split the groups, or each class's groups, 70/15/15 in the order of their hashes.

    So the split depends neither on the seed nor on the order of the files. Splits that the files give are kept.
    """
    table = collection.table.assign(stratum=collection.table["label"] if by_class else "")
    given = table["split"].replace("", "train")
    free = table[given == "train"].sort_values(["group", "key"]).drop_duplicates("group")
    strata = free.groupby("stratum")
    rank, size = strata.cumcount(), strata["group"].transform("size")
    share = min(HELD_OUT_SHARE, MAX_HELD_OUT / max(len(free), 1))
    count = (size * share).round().clip(lower=1).where(size >= 3, 0)
    for position, name in enumerate(each for each in ("test", "val") if each not in set(given)):
        given = given.mask((given == "train") & table["group"].isin(free["group"][rank // count == position]), name)
    parts = {name: collection[given == name] for name in SPLITS}
    if empty := [name for name, part in parts.items() if not len(part)]:
        raise UserError(
            f"data.path holds {len(collection):,} samples in {table['group'].nunique():,} groups, which leaves nothing "
            f"for {listing(empty)}. A split takes at least three groups{' of a class' if by_class else ''}."
        )
    if shared := parts["test"].table["key"].isin(parts["train"].table["key"]).sum():
        log.warning(f"{shared:,} test samples are also in the training folder, so the scores will flatter.")
    return parts
