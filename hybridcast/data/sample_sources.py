"""The sources of images, documents and translations: their keys, and reading their files."""

from pathlib import Path
from typing import Any, ClassVar

import pandas as pd
from pydantic import PositiveFloat, PositiveInt

from hybridcast.core.cache import CACHE_KEYS
from hybridcast.core.data_settings import DataSettings, Pair
from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.core.sections import Names
from hybridcast.core.settings import Section, parse
from hybridcast.io import images, texts
from hybridcast.io.collection import Collection, split
from hybridcast.io.containers import unpacked
from hybridcast.io.paths import absolute, find_files
from hybridcast.io.tables.reader import TEXT_SUFFIXES

Shape = tuple[int, int, int]  # An image's bands, rows and columns.
# The presets of all data set the last two keys.
USED = {"source", "path", "batch_size", "workers", *CACHE_KEYS, "legacy_reading"}
MAX_CLASSES = 1000


class Files(Section):
    max_unpacked_gb: PositiveFloat = 20


class Images(Files):
    #: The size that images are resized to: a side or `[rows,columns]`. `null` is the commonest size.
    size: Pair | None = None
    #: Whether to train on random mirrorings and quarter turns. Switch it off where up and down matter.
    augment: bool = True
    #: The classes to keep: their names, or how many of the commonest. `null` keeps all.
    classes: PositiveInt | Names | None = None


class Texts(Files):
    #: The number of tokens that the tokenizer learns.
    vocabulary: PositiveInt = 4000
    #: A text is cut after this many tokens.
    max_tokens: PositiveInt = 128
    encoding: str = "utf-8"


class Documents(Texts):
    #: A column of the table. Documents that share its value stay in one split.
    group: str | None = None
    classes: PositiveInt | Names | None = None


class Pairs(Texts):
    #: Pairs whose source sentence has more words than this are left out.
    max_words: PositiveInt | None = None


class SampleSource:
    """The files of samples that have no time. A subclass names its `keys` and the `model` that suits it."""

    keys: ClassVar[type[Files]]
    model: ClassVar[str]
    label: ClassVar[str]  # What a sample's answer is called.
    roles: ClassVar[tuple[str, ...]] = ()  # The keys that name its columns.

    def __init__(self, data: DataSettings) -> None:
        self.data = data.model_copy(update={"path": absolute(data.path)})
        self.options: Any = parse(self.keys, data.options, "data.")
        defaults = DataSettings(source=data.source, history=1, horizon=0)
        unused = DataSettings.model_fields.keys() - USED - set(self.roles)
        if given := sorted(f"data.{key}" for key in unused if getattr(data, key) != getattr(defaults, key)):
            raise UserError(f"{listing(given)} means nothing for data={data.source}. Leave it out.")
        if any(len(getattr(data, role)) != 1 for role in self.roles):
            raise UserError(
                "data=documents needs data.inputs=COLUMN, of the texts, and data.targets=COLUMN, of classes."
            )

    def files(self, suffixes: tuple[str, ...]) -> list[str]:
        """Find the files in `data.path` that have these suffixes, unpacking ZIP files if there are no others."""
        if not self.data.path:
            raise UserError("data.path is not set. Give a file, folder or glob, as in data.path=~/my-data.")
        files = find_files(self.data.path, (*suffixes, ".zip"))
        loose = [file for file in files if not file.lower().endswith(".zip")]
        # Beside loose files, a ZIP is mostly what they were unpacked from.
        folders = [] if loose else [unpacked(Path(file), file, self.options.max_unpacked_gb) for file in files]
        return loose or find_files(list(map(str, folders)), suffixes)

    def read(self, shape: Shape | None = None, labelled: bool = True) -> Collection:
        """Read every sample, in the order of the files. `shape` is that of a trained model's images."""
        with self.data.open_cache().in_use():
            samples = self._read(shape, labelled)
        if not len(samples):
            raise UserError(f"data.path: there is no text in {listing(self.data.path)}.")
        return samples

    def _read(self, shape: Shape | None, labelled: bool) -> Collection:
        raise NotImplementedError

    def usable(self, samples: Collection) -> Collection:
        """Keep the samples that a model can learn from, or be scored on."""
        samples = samples.only(samples.table["name"] != "", "have no text")
        return samples.only(samples.table["label"] != "", f"have no {self.label}")

    def for_training(self, shape: Shape | None = None) -> Collection:
        return self.usable(self.read(shape))

    def splits(self, samples: Collection) -> dict[str, Collection]:
        return split(samples, by_class=False)

    def class_counts(self, samples: Collection) -> pd.Series:
        """Count the samples of each class, in the order of the classes' names. Translations have no classes."""
        return pd.Series(dtype=int)


class TranslationSource(SampleSource):
    keys, model, label = Pairs, "seq2seq", "translation"

    def _read(self, shape: Shape | None, labelled: bool) -> Collection:
        return texts.read_pairs(self.files(TEXT_SUFFIXES), self.options.encoding)

    def usable(self, samples: Collection) -> Collection:
        samples = super().usable(samples)
        if limit := self.options.max_words:
            return samples.only(samples.table["name"].str.count(" ") < limit, f"have more than data.max_words={limit}")
        return samples


class ClassSource(SampleSource):
    """A source of samples that each belong to a class."""

    label = "class"
    class_place: ClassVar[str]  # Where the files say a sample's class.

    def for_training(self, shape: Shape | None = None) -> Collection:
        samples, wanted = super().for_training(shape), self.options.classes
        counts = self.class_counts(samples)
        if isinstance(wanted, int):
            wanted = counts.nlargest(wanted).index.tolist()
        if absent := [name for name in wanted or [] if name not in counts.index]:
            hint = did_you_mean(absent[0], counts.index)
            raise UserError(f"data.classes names {absent[0]}, which no sample has. {hint}")
        classes = wanted or counts.index.tolist()
        if len(classes) < 2:
            raise UserError(f"There is only the class {classes[0]}. It takes two or more, each {self.class_place}.")
        if not wanted and len(classes) > MAX_CLASSES:
            raise UserError(f"There are {len(classes):,} classes. Keep the commonest N of them with data.classes=N.")
        return samples.only(samples.table["label"].isin(classes), "are of none of data.classes")

    def splits(self, samples: Collection) -> dict[str, Collection]:
        return split(samples, by_class=True)

    def class_counts(self, samples: Collection) -> pd.Series:
        return samples.table["label"].value_counts().sort_index()


class ImageSource(ClassSource):
    keys, model, class_place = Images, "vit_scalar", "in a folder of its own"

    def _read(self, shape: Shape | None, labelled: bool) -> Collection:
        bands, size = (shape[0], shape[1:]) if shape else (None, self.options.size)
        return images.read_images(self.files(images.SUFFIXES), bands, size)


class DocumentSource(ClassSource):
    keys, model, class_place = Documents, "encoder", "in the column data.targets"
    roles = ("inputs", "targets")

    def _read(self, shape: Shape | None, labelled: bool) -> Collection:
        label, group = (self.data.targets[0], self.options.group) if labelled else (None, None)
        return texts.read_documents(self.files(TEXT_SUFFIXES), self.data.inputs[0], label, group, self.options.encoding)

    def usable(self, samples: Collection) -> Collection:
        samples = super().usable(samples)
        repeats = samples.table.sort_values(["group", "label"]).duplicated("key").sort_index()
        return samples.only(~repeats, "repeat another's text")


SAMPLE_SOURCES = {"images": ImageSource, "documents": DocumentSource, "translation": TranslationSource}


def sample_source(data: DataSettings) -> SampleSource:
    return SAMPLE_SOURCES[data.source](data)
