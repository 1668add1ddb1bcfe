"""What `inspect` says of samples."""

from collections.abc import Iterator

import pandas as pd

from hybridcast.core.settings import DataSettings
from hybridcast.data.sample_sources import sample_source

MOST_CLASSES = 40


def survey(data: DataSettings) -> Iterator[str]:
    source = sample_source(data)
    samples = source.for_training()
    yield f"{len(samples):,} samples, in {samples.table['group'].nunique():,} groups that a split keeps whole."
    if samples.pixels is not None:
        yield "Images are read as {} band(s) of {} × {} pixels.".format(*samples.pixels.shape[1:])
    else:
        words = samples.table["name"].str.count(" ") + 1
        yield f"Texts have {words.min()} to {words.max()} words, and half of them at most {words.median():.0f}."
    splits = source.splits(samples)
    counts = pd.DataFrame({name: {"(all)": len(part)} for name, part in splits.items()})
    by_class = pd.DataFrame({name: source.class_counts(part) for name, part in splits.items()})
    if len(by_class):
        yield f"There are {len(by_class):,} classes."
        counts = pd.concat([by_class.fillna(0).astype(int).nlargest(MOST_CLASSES, "train"), counts])
    yield f"\n{counts.to_string()}"
