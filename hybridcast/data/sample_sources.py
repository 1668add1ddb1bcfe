"""The keys of the three sources of samples, and reading their files."""

import logging
from pathlib import Path
from typing import Any

from pydantic import PositiveFloat, PositiveInt

from hybridcast.core.cache import Cache
from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.core.settings import DataSettings, Names, Pair, Section, parse
from hybridcast.io import images, texts
from hybridcast.io.collection import Collection
from hybridcast.io.containers import unpacked
from hybridcast.io.path_options import absolute
from hybridcast.io.paths import find_files
from hybridcast.io.tables.reader import TEXT_SUFFIXES

log = logging.getLogger(__name__)
USED = {"source", "path", "batch_size", "workers", "cache", "keep_free_gb"}
MOST_CLASSES = 1000


class Files(Section):
    max_unpacked_gb: PositiveFloat = 20


class Images(Files):
    size: Pair | None = None
    augment: bool = True
    classes: PositiveInt | Names | None = None


class Texts(Files):
    vocabulary: PositiveInt = 4000
    max_tokens: PositiveInt = 128
    encoding: str = "utf-8"


class Documents(Texts):
    group: str | None = None
    classes: PositiveInt | Names | None = None


class Pairs(Texts):
    max_words: PositiveInt | None = None


OPTIONS: dict[str, type[Files]] = {"images": Images, "documents": Documents, "translation": Pairs}


class SampleSource:
    def __init__(self, data: DataSettings) -> None:
        self.data = data.model_copy(update={"path": absolute(data.path)})
        self.options: Any = parse(OPTIONS[data.source], data.options, "data.")
        self.classifies = not isinstance(self.options, Pairs)
        plain, columns = DataSettings(source=data.source, history=1, horizon=0), ("inputs", "targets")
        unused = DataSettings.model_fields.keys() - USED - set(columns if isinstance(self.options, Documents) else ())
        if given := sorted(f"data.{key}" for key in unused if getattr(data, key) != getattr(plain, key)):
            raise UserError(f"{listing(given)} means nothing for data={data.source}. Leave it out.")
        if isinstance(self.options, Documents) and not len(data.inputs) == len(data.targets) == 1:
            raise UserError(
                "data=documents needs data.inputs=COLUMN, of the texts, and data.targets=COLUMN, of classes."
            )

    def files(self, suffixes: tuple[str, ...]) -> list[str]:
        if not self.data.path:
            raise UserError("data.path is not set. Give a file, folder or glob, as in data.path=~/my-data.")
        found = find_files(self.data.path, (*suffixes, ".zip"))
        loose = [file for file in found if not file.lower().endswith(".zip")]
        # Beside loose files, a ZIP is mostly what they were unpacked from.
        folders = [] if loose else [unpacked(Path(file), file, self.options.max_unpacked_gb) for file in found]
        return loose or find_files(list(map(str, folders)), suffixes)

    def read(self, shape: tuple[int, int, int] | None = None, labelled: bool = True) -> Collection:
        """Every sample, in the order of the files. `shape` is that of a trained model's images."""
        data, options = self.data, self.options
        with Cache.at(data.cache, data.keep_free_gb).in_use():
            if isinstance(options, Images):
                bands, size = (shape[0], shape[1:]) if shape else (None, options.size)
                return images.read_images(self.files(images.SUFFIXES), bands, size)
            if isinstance(options, Pairs):
                found = texts.read_pairs(self.files(TEXT_SUFFIXES), options.encoding)
            else:
                label, group = (data.targets[0], options.group) if labelled else (None, None)
                found = texts.read_documents(self.files(TEXT_SUFFIXES), data.inputs[0], label, group, options.encoding)
        if not len(found):
            raise UserError(f"data.path: there is no text in {listing(data.path)}.")
        return found

    def usable(self, found: Collection) -> Collection:
        """The samples that a model can learn from, or be scored on."""
        found = found.only(found.table["name"] != "", "have no text")
        found = found.only(found.table["label"] != "", f"have no {'class' if self.classifies else 'translation'}")
        if isinstance(self.options, Documents):
            repeats = found.table.sort_values(["group", "label"]).duplicated("key").sort_index()
            found = found.only(~repeats, "repeat another's text")
        if isinstance(self.options, Pairs) and (most := self.options.max_words):
            found = found.only(found.table["name"].str.count(" ") < most, f"have more than data.max_words={most}")
        return found

    def for_training(self, shape: tuple[int, int, int] | None = None) -> Collection:
        found = self.usable(self.read(shape))
        if not self.classifies:
            return found
        counts, wanted = found.table["label"].value_counts().sort_index(), self.options.classes
        if isinstance(wanted, int):
            wanted = counts.nlargest(wanted).index.tolist()
        for name in set(wanted or []) - set(counts.index):
            raise UserError(f"data.classes names {name}, which no sample has. {did_you_mean(name, counts.index)}")
        classes = wanted or counts.index.tolist()
        if len(classes) < 2:
            where = "in a folder of its own" if isinstance(self.options, Images) else "in the column data.targets"
            raise UserError(f"There is only the class {classes[0]}. It takes two or more, each {where}.")
        if not wanted and len(classes) > MOST_CLASSES:
            raise UserError(f"There are {len(classes):,} classes. Keep the commonest N of them with data.classes=N.")
        return found.only(found.table["label"].isin(classes), "are of none of data.classes")
