"""The files of `data.forecasts`, read as the tidy archive under the run's names."""

from collections.abc import Collection

import xarray as xr

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.core.registry import checked, keywords
from hybridcast.io.forecasts import archive
from hybridcast.io.paths import absolute, fingerprint


class ForecastSource:
    """The archive that `data.forecasts` names. Call `read` within `closing_files`, since it may return lazy values."""

    def __init__(self, data: DataSettings) -> None:
        assert data.forecasts is not None
        self.data, self.settings = data, data.forecasts
        self.paths = absolute(self.settings.path)
        siblings = type(self.settings).model_fields
        self.reading = checked("data.forecasts.", self.settings.options, keywords(archive.read, 1), siblings=siblings)

    def fingerprint(self) -> str:
        """Return a text that changes whenever reading would give something else."""
        return f"{fingerprint(self.paths)} {sorted(self.reading.items())} {sorted(self.settings.names.items())}"

    def read(self, names: Collection[str] | None = None) -> xr.Dataset:
        """Read those of the named variables that the archive forecasts, or all. `attrs["available"]` lists all."""
        with self.data.open_cache().in_use():
            tidy = archive.read(self.paths, **self.reading)
        for name, (other, *_) in self.settings.names.items():
            if other not in tidy:
                hint = did_you_mean(other, tidy.data_vars)
                raise UserError(f"data.forecasts.names.{name}={other}: the archive lacks it. {hint}")
            tidy = tidy.rename({other: name})
        available = [str(name) for name in tidy]
        return tidy[[name for name in available if names is None or name in names]].assign_attrs(available=available)
