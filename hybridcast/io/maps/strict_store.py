"""A zarr store to download from, in which a missing chunk is an error."""

from typing import Any

from zarr.storage import FsspecStore, LocalStore, WrapperStore

from hybridcast.io import paths

SILENT_SECONDS = 20


class StrictStore(WrapperStore):
    """A store that raises if a chunk of one of `fields` is missing, where zarr would return fill values."""

    fields: frozenset[str] = frozenset()

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        value = await super().get(key, prototype, byte_range)
        field, _, rest = key.partition("/")
        if value is None and field in self.fields and rest[:1] in "c0123456789":
            raise FileNotFoundError(key)
        return value


def open_store(url: str) -> StrictStore:
    address, options = paths.remote(url, read_seconds=SILENT_SECONDS)
    if paths.is_url(address):
        return StrictStore(FsspecStore.from_url(address, storage_options=options, read_only=True))
    return StrictStore(LocalStore(address.removeprefix("file://"), read_only=True))
