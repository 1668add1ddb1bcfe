"""The reader of images in folders that are named for their classes."""

import hashlib
import math
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import ExifTags, Image, ImageOps

from hybridcast.core.cache import current_cache
from hybridcast.core.errors import UserError
from hybridcast.core.terminal import progress_bar
from hybridcast.io.collection import Collection, hash_keys
from hybridcast.io.paths import fingerprint

SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp")
SPLIT_FOLDERS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


@contextmanager
def _opened(file: str) -> Iterator[Image.Image]:
    try:
        with Image.open(file) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(
            f"{file} can't be read as an image of one or three bands ({error}). Remove it, or save it again."
        ) from error


def _read_format(file: str) -> tuple[int, tuple[int, int], bool]:
    """Return an image's number of bands, its upright (rows, columns), and whether it has over 8 bits a value."""
    with _opened(file) as image:
        turned = image.getexif().get(ExifTags.Base.Orientation, 1) > 4
        bands = 1 if Image.getmodebase(image.mode) == "L" else 3
        return bands, image.size if turned else (image.height, image.width), image.mode[0] in "IF"


def _decode(file: str, shape: tuple[int, ...], mode: str) -> np.ndarray:
    """Decode an image upright and in one of Pillow's modes, resized to the (band, y, x) shape."""
    with _opened(file) as image:
        upright = ImageOps.exif_transpose(image).convert(mode)
        values = np.asarray(upright.resize((shape[2], shape[1]), Image.Resampling.BILINEAR))
    return np.atleast_3d(values).transpose(2, 0, 1)


def _write_pixels(files: list[str], bands: int | None, size: tuple[int, int] | None, folder: Path) -> None:
    counts, sizes, depths = zip(*map(_read_format, files), strict=True)
    if len(set(depths)) > 1:
        raise UserError(
            f"{files[depths.index(False)]} has 8 bits a value and {files[depths.index(True)]} more, so they are on "
            "different scales. Save all the images alike."
        )
    shape = bands or max(counts), *(size or Counter(sizes).most_common(1)[0][0])
    dtype = np.dtype("float32" if depths[0] else "uint8")
    mode = "F" if depths[0] else {1: "L", 3: "RGB"}[shape[0]]
    current_cache().require(len(files) * math.prod(shape) * dtype.itemsize, "The images")
    folder.mkdir()
    pixels = np.lib.format.open_memmap(folder / "pixels.npy", "w+", dtype, (len(files), *shape))
    with progress_bar() as bar:
        for row, file in enumerate(bar.track(files, description="Reading images")):
            pixels[row] = _decode(file, shape, mode)
    pixels.flush()
    np.save(folder / "keys.npy", hash_keys(image.tobytes() for image in pixels))


def read_images(files: list[str], bands: int | None, size: tuple[int, int] | None) -> Collection:
    """Decode images into the cache. By default all get the commonest size, and three bands if any has three."""
    key = hashlib.sha256(f"{fingerprint(files)} {files!r} {bands} {size}".encode()).hexdigest()[:24]
    folder = current_cache().entry("images", key, lambda draft: _write_pixels(files, bands, size, draft))
    paths, keys = [Path(file) for file in files], np.load(folder / "keys.npy")
    root = Path(os.path.commonpath({path.parent for path in paths}))
    # An image beside the classes' folders, such as a preview, belongs to none.
    above = {parent for folder in {path.parent for path in paths} for parent in folder.parents}
    columns = {
        "name": [path.relative_to(root).as_posix() for path in paths],
        "label": ["" if path.parent in above else path.parent.name for path in paths],
        "split": [SPLIT_FOLDERS.get(path.parent.parent.name.lower(), "") for path in paths],
    }
    table = pd.DataFrame(columns | {"key": keys, "group": keys})
    return Collection(table, "class", np.load(folder / "pixels.npy", mmap_mode="r"))
