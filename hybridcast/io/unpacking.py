"""Unpacking ZIPs and compressed files into the cache, within `data.max_unpacked_gb`."""

import bz2
import gzip
import lzma
import math
import zipfile
from pathlib import Path
from typing import Any

from hybridcast.core.cache import current_cache, in_bytes
from hybridcast.core.errors import UserError
from hybridcast.io import paths

# By a file's first bytes.
DECOMPRESSORS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
BLOCK_BYTES = 2**24


def unzipped(path: Path, label: str, max_unpacked_gb: float) -> Path:
    """Unpack a ZIP, unless the cache has it already, and return its folder."""
    with zipfile.ZipFile(path) as archive:
        # zipfile never yields more than a member's declared size, so the declared sizes can be trusted.
        size = sum(member.file_size for member in archive.infolist())
        if size > max_unpacked_gb * 1e9:
            raise UserError(
                f"{label} unpacks to {in_bytes(size)}, more than data.max_unpacked_gb={max_unpacked_gb:g}. "
                f"Pass data.max_unpacked_gb={math.ceil(size / 1e9)} to allow it."
            )

        def unpack(draft: Path) -> None:
            current_cache().require(size, f"Unpacking {label}")
            draft.mkdir()
            archive.extractall(draft)

        return current_cache().entry("unpacked", paths.fingerprint([str(path)]), unpack)


def decompressed(path: Path, label: str, max_unpacked_gb: float) -> Path:
    """Decompress a file, unless the cache has it already, and return the copy. Its size shows only as it grows."""
    with path.open("rb") as stream:
        head = stream.read(8)
    opener = next(opener for signature, opener in DECOMPRESSORS.items() if head.startswith(signature))

    def unpack(draft: Path) -> None:
        with opener(path) as source, draft.open("wb") as copy:
            while block := _next_block(source):
                if copy.tell() + len(block) > max_unpacked_gb * 1e9:
                    raise UserError(
                        f"{label} unpacks to more than data.max_unpacked_gb={max_unpacked_gb:g}. Raise that key to "
                        "allow it."
                    )
                current_cache().require(len(block), f"Unpacking more of {label}")
                copy.write(block)

    return current_cache().entry("unpacked", paths.fingerprint([str(path)]), unpack)


def _next_block(source: Any) -> bytes:
    try:
        return bytes(source.read(BLOCK_BYTES))
    except (OSError, lzma.LZMAError) as error:  # The cache would take an OSError for a failure to write.
        raise ValueError(str(error)) from error
