"""One archive for each set of files and selection, shared by ranks and by the jobs of a sweep."""

import hashlib
import json

from filelock import FileLock

from hybridcast.atomic import atomically
from hybridcast.data.archive import Archive
from hybridcast.data.decoding import native_clock, write_archive
from hybridcast.data.roles import ROLES, assign_roles, names_to_read
from hybridcast.data.sources import Source
from hybridcast.errors import UserError
from hybridcast.folders import cache_folder
from hybridcast.settings import DataSettings

# Raise this whenever the same files and settings would decode to something else.
CACHE_VERSION = 1
SELECTION = {*ROLES, "step", "finest_step", "coarsen", "quality"}


def cached_archive(source: Source, data: DataSettings) -> Archive:
    identity = [CACHE_VERSION, source.fingerprint(), data.model_dump(include=SELECTION), data.horizon > 0]
    key = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:24]
    folder = cache_folder() / "archives" / key
    if not folder.is_dir():
        try:
            with FileLock(folder.with_suffix(".lock")):
                if not folder.is_dir():
                    tidy = source.read(names_to_read(data))
                    with tidy, atomically(folder) as draft:
                        write_archive(tidy, assign_roles(tidy, data), data, native_clock(tidy), draft)
        except OSError as error:
            raise UserError(f"The cache can't be written: {error}. Set HYBRIDCAST_CACHE to another folder.") from error
    return Archive(folder)
