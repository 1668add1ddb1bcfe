"""The datamodule of a table without time."""

import logging
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from hybridcast.core.categories import classes_of, is_word
from hybridcast.core.errors import UserError, counted, listing
from hybridcast.core.settings import Settings
from hybridcast.core.split_settings import SplitSettings
from hybridcast.core.terminal import pasteable
from hybridcast.data.base import DataModule
from hybridcast.data.folds import SPLITS, TEST, TRAIN, VAL
from hybridcast.data.tables.columns import id_headers
from hybridcast.data.tables.samples import Samples, TableInfo, roles_of
from hybridcast.data.tables.source import read_columns, table_source
from hybridcast.data.tables.splits import Division, describe_division, divide
from hybridcast.io.tables.samples import SampleTable
from hybridcast.io.tables.table import fold

log = logging.getLogger(__name__)
# A predictor whose ranks agree this well with a target's is more likely that target in another form than its cause.
SUSPECT_CORRELATION, COMPARED_ROWS, LEAST_COMPARED = 0.99, 5000, 20
# The user is told if this share of the test rows have an id, a place or all values in common with a training row.
SHARED = 0.05


def divided(table: SampleTable, samples: Samples, split: SplitSettings) -> tuple[Samples, Division]:
    """Divide the rows that have a target, and return all the samples with their groups."""
    if not samples.is_observed.any():
        raise UserError(f"{table.origin} has no value of any of data.targets.")
    division = divide(table, samples.is_observed, split)
    return replace(samples, groups=division.groups), division


class TableDataModule(DataModule):
    """A datamodule of a table's rows. Its settings name every target and predictor."""

    info: TableInfo
    validation_size = test_size = 8192
    validation_batches = 4

    def __init__(self, settings: Settings, table: SampleTable) -> None:
        super().__init__(settings)
        data = settings.data
        columns = read_columns(table, data)
        self.attributes = {name: column.attributes for name, column in columns.items()}
        self.samples, self.division = divided(table, Samples.of(columns, roles_of(data)), data.split)
        if unobserved := int((~self.samples.is_observed).sum()):
            log.info(f"{unobserved:,} of the {len(table):,} rows have no target, and are left out.")
        self.use_labels(self.division.labels)
        sizes = listing(f"{size:,} {name}" for name, size in self.info.sizes.items())
        log.info(f"Rows: {sizes}. {describe_division(data.split)}")
        self.batch_size = data.batch_size or int(np.clip(2 ** round(np.log2(3 * np.sqrt(len(table)))), 64, 1024))
        self.note_spellings()
        self.note_copies_of_targets()
        self.note_shared_rows(table)

    def use_labels(self, labels: np.ndarray) -> None:
        """Make the splits from each row's label, and fit what is fitted on training."""
        data = self.settings.data
        self.splits = {name: self.samples.only(np.flatnonzero(labels == label)) for label, name in enumerate(SPLITS)}
        self.info = TableInfo.of(self.splits, self.attributes, data, table_source(data).synthetic)

    def take_in_held_out(self, keeps_validation: bool) -> None:
        """Train on every row that has a target, or on all but those of validation."""
        labels, validation = np.where(self.samples.is_observed, TRAIN, -1), self.splits["val"]
        if keeps_validation:
            labels[validation.rows] = VAL
        self.use_labels(labels)
        self.splits["val"] = validation

    def note_spellings(self) -> None:
        """Warn of classes that are probably one, typed in two ways."""
        for name in self.settings.data.categories:
            by_spelling = defaultdict(list)
            for label in filter(is_word, classes_of(self.attributes[name])):
                by_spelling[fold(label).rstrip(".")].append(label)
            if alike := [" and ".join(labels) for labels in by_spelling.values() if len(labels) > 1]:
                log.warning(
                    f"In {name}, these count as different classes: {listing(alike)}. If they are not, mend them."
                )

    def note_copies_of_targets(self) -> None:
        train, roles = self.splits["train"], self.info.roles
        some = train.only(np.arange(0, len(train), max(1, len(train) // COMPARED_ROWS)))
        numbers = pd.DataFrame(some.values, columns=list(roles.statics)).drop(columns=self.settings.data.categories)
        for target, truth in zip(roles.targets, some.truth.T, strict=True):
            for name in numbers:
                pair = pd.DataFrame({"predictor": numbers[name], "target": truth})
                correlation = abs(pair.corr("spearman", LEAST_COMPARED).to_numpy()[0, 1])
                if correlation > SUSPECT_CORRELATION:
                    log.warning(
                        f"The predictor {name} has a rank correlation of {correlation:.3f} with the target {target}. "
                        f"If it is derived from it, the scores will flatter: name it in data.exclude."
                    )

    def note_shared_rows(self, table: SampleTable) -> None:
        """Warn where a random split is likely to test the model on samples that it has as good as seen."""
        if self.settings.data.split.groups_sites:
            return
        trained, tested = (self.division.labels == label for label in (TRAIN, TEST))
        labels = {
            f"the same {header}": (table.text(header).replace("", None), f"data.split.group={header}")
            for header in id_headers(table, table_source(self.settings.data))
        }
        if (north := table.find("latitude")) and (east := table.find("longitude")):
            places = (table.text(north) + " " + table.text(east)).replace(" ", None)
            labels["the same place"] = places, "data.split.distance_km=1"
        labels["all the same values"] = pd.Series(self.samples.keys()), "data.split.group=COLUMN"
        for sharing, (values, remedy) in labels.items():
            if (shared := int(values[tested].isin(values[trained].dropna().unique()).sum())) > SHARED * tested.sum():
                log.warning(
                    f"{shared:,} of the {counted(int(tested.sum()), 'test row')} have {sharing} as a training row, "
                    f"so the scores may flatter. To keep such rows together, add {pasteable(remedy)}"
                )
                return

    def differences(self, info: TableInfo) -> list[str]:
        return [] if info.roles == self.info.roles else ["variables"]

    def batches(self, split: str) -> Samples:
        return self.splits[split]

    def fingerprint(self) -> str:
        return self.samples.fingerprint()
