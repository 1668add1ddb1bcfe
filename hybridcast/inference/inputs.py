"""The data that a trained model is given, and the settings for reading it."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Self

import pandas as pd
import xarray as xr

from hybridcast.core.cache import Cache
from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError, naming_file
from hybridcast.core.record import RECORD
from hybridcast.core.settings import is_own_code
from hybridcast.data.sources import LOCATORS, TABLE, Data
from hybridcast.inference.starts import Starts
from hybridcast.io.containers import closing_files
from hybridcast.io.tables.reader import write_parquet

log = logging.getLogger(__name__)
FILES_OF_TRAINING = "These are the files of training. To use others, give data.path."


class Inputs(ABC):
    """A Dataset or some files, as a trained task reads them. Without `data`, they are the files of training.

    `options` are `data.*` keys without the prefix. `fingerprint` is that of the data at the time of training.
    """

    gives_maps = False
    assembly: Callable[..., Any] | None = None  # If set, this builds a prediction's assembly instead of `Assembly`.

    def __init__(self, task: Any, data: Any, options: Mapping[str, Any], fingerprint: str | None = None) -> None:
        self.task, self.data, self.fingerprint = task, data, fingerprint
        self.settings = self.settings_for(data, dict(options))
        source = self.settings.source
        if data is None and not (self.settings.path or source in (*LOCATORS, "demo_table") or is_own_code(source)):
            raise UserError(
                "This model was trained on a Dataset or DataFrame, so its checkpoint names no files. Pass the data to "
                "use, or give the command data.path."
            )

    @classmethod
    @contextmanager
    def open(
        cls, task: Any, data: Data | None, options: Mapping[str, Any], fingerprint: str | None = None
    ) -> Iterator[Self]:
        """Yield the inputs, and close their files afterwards. A DataFrame is read as the file that it would make."""
        with closing_files():
            if not isinstance(data, pd.DataFrame):
                yield cls(task, data, options, fingerprint)
                return
            options = {**cls.table_options(task), **options}
            with Cache.at(options.get("cache")).scratch() as folder:
                path = write_parquet(data, Path(folder, TABLE))
                with naming_file(path, "the DataFrame"):
                    yield cls(task, path, options, fingerprint)

    @classmethod
    def table_options(cls, task: Any) -> dict[str, Any]:
        """Return the options under which the task reads a plain table."""
        return {}

    @abstractmethod
    def settings_for(self, data: Any, options: dict[str, Any]) -> DataSettings:
        """Return the settings for reading `data`: those of training, overridden by the `options`."""

    @property
    def paths(self) -> list[str]:
        """The files and folders that are read."""
        return self.settings.path

    def note_changes(self, matches: Callable[[str], bool]) -> None:
        """Warn unless the files of training are known to be unchanged. `matches` tests them against a fingerprint."""
        if not self.fingerprint:
            log.warning(f"No {RECORD} lies beside the checkpoint, to tell whether the data is still that of training.")
        elif not matches(self.fingerprint):
            log.warning("The data has changed since training, so these results are not those of the run's test split.")

    def carry_states(self, states: Any, save_states: Any) -> None:
        """Have the prediction go on from the file `states`, and leave its own in `save_states`. Either may be None."""
        if states or save_states:
            raise UserError("states= and save_states= are for a hybrid model. Leave them out.")

    @abstractmethod
    def prediction(
        self, starts: Starts = "last", horizon: int | None = None, features: Sequence[int] | None = None
    ) -> AbstractContextManager[xr.Dataset]:
        """Run the task on the inputs. The prediction can be read piece by piece until the block ends."""
