"""Where hybridcast keeps what it can make again."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """$HYBRIDCAST_CACHE, or else the user's cache folder. All of it can be deleted while nothing runs."""
    return Path(os.environ.get("HYBRIDCAST_CACHE") or platformdirs.user_cache_dir("hybridcast")).expanduser()
