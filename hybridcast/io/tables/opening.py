"""Opening a table's file, which may be remote or compressed, as bytes or as text."""

import csv
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import fsspec
import pyarrow as pa

from hybridcast.core.errors import UserError
from hybridcast.io.paths import NETWORK_ERRORS, is_url, remote_filesystem
from hybridcast.io.tables.table import encoding_error

UNREADABLE = (*NETWORK_ERRORS, EOFError, csv.Error, pa.ArrowException, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


@contextmanager
def opened(file: str, mode: str, encoding: str = "utf-8", errors: str = "strict") -> Iterator[IO]:
    """Open a local or remote file, decompressed, and turn a failure to read it into a UserError."""
    try:
        "".encode(encoding)
    except LookupError:
        raise UserError(f"data.encoding is {encoding!r}. Use a name such as utf-8, cp1252 or utf-16.") from None
    # fsspec.open would take the brackets in a file's name for a glob.
    try:
        filesystem, path = remote_filesystem(file) if is_url(file) else (fsspec.filesystem("file"), file)
        with fsspec.core.OpenFile(filesystem, path, mode, "infer", encoding, errors) as stream:
            yield stream
    except UnicodeError:
        raise encoding_error(file, encoding) from None
    except UNREADABLE as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        reason = "not found" if isinstance(error, FileNotFoundError) else reason
        raise UserError(f"Could not read {file}: {reason.rstrip('.')}. Check that it is there and whole.") from error


def unmarked(line: str) -> str:
    """Strip a byte-order mark, and DOS's end-of-file mark."""
    return line.lstrip("\ufeff").rstrip("\x1a")


@contextmanager
def open_lines(file: str, encoding: str = "utf-8") -> Iterator[Iterator[str]]:
    """Open a text file as an iterator of lines, all of which must be in the encoding."""
    with opened(file, "rt", encoding) as stream:
        yield map(unmarked, stream)
