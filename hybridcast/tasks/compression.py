"""Compressing the checkpoint of a large grid, without loss and into a file that `torch.load` still opens.

Maps that have been rounded are stored as small whole numbers, and then the ZIP archive of `torch.save` is deflated.
The entries of a packed array belong to the checkpoint's format.
"""

import zipfile
import zlib
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

from hybridcast.data.rounding import is_large

PACKED = "packed_maps"
# A map whose values are greater multiples of their step than this has not been rounded.
MAX_MULTIPLE = 2**22
LEVEL = 4
# A part of the archive is deflated if a sample of PIECES pieces, of SAMPLED_BYTES each, shrinks below the share
# WORTHWHILE of its size. Weights hardly shrink.
PIECES, SAMPLED_BYTES, WORTHWHILE = 17, 2**15, 0.8


def packed(stored: Any) -> Any:
    """Pack each array of large, rounded (..., variable, y, x) maps within some nested dicts."""
    if isinstance(stored, dict):
        return {key: packed(value) for key, value in stored.items()}
    has_maps = isinstance(stored, Tensor) and stored.dtype == torch.float32 and stored.ndim > 2 and stored.numel()
    return _pack(stored) if has_maps and is_large(stored.shape[-2:]) else stored


def unpacked(stored: Any) -> Any:
    """Undo `packed`."""
    if not isinstance(stored, dict):
        return stored
    return _unpack(**stored[PACKED]) if PACKED in stored else {key: unpacked(value) for key, value in stored.items()}


def _common_step(values: np.ndarray) -> float:
    """Return the greatest power of two that divides all the values."""
    fractions, exponents = np.frexp(values[values != 0])
    digits = (fractions * 2**24).astype(np.int32)
    return float(np.ldexp(digits & -digits, exponents - 24).min()) if digits.size else 1.0


def _pack(array: Tensor) -> Any:
    """Store each map as the differences between neighbours in a row, counted in steps.

    Where that leaves smaller numbers, the differences of the same variable's previous map are subtracted from them.
    """
    maps = array.numpy().reshape(-1, *array.shape[-3:])
    missing, steps = np.isnan(maps), []
    planes, follows = np.empty((*maps.shape[:2], 4, maps[0, 0].size), np.uint8), np.zeros(maps.shape[:2], bool)
    for variable in range(maps.shape[1]):
        values = np.where(missing[:, variable], np.float32(0), maps[:, variable])
        if not np.isfinite(values).all() or np.abs(values).max() >= MAX_MULTIPLE * (step := _common_step(values)):
            return array
        steps.append(step)
        differences = np.diff((values / step).astype(np.int32), prepend=np.int32(0))
        for position, own in enumerate(differences):
            relative = own - differences[position - 1]
            follows[position, variable] = position > 0 and np.abs(relative).sum() < np.abs(own).sum()
            numbers = (relative if follows[position, variable] else own).ravel()
            # With the sign in the lowest bit, the higher bytes of small numbers are zeros. They are stored together.
            planes[position, variable] = ((numbers << 1) ^ (numbers >> 31)).astype("<u4")[:, None].view(np.uint8).T
    arrays = {"planes": planes, "follows": follows, "missing": np.packbits(missing)}
    entries = {name: torch.from_numpy(each) for name, each in arrays.items()}
    return {PACKED: entries | {"steps": steps, "shape": list(array.shape)}}


def _unpack(planes: Tensor, follows: Tensor, missing: Tensor, steps: list[float], shape: list[int]) -> Tensor:
    maps = np.empty((*follows.shape, *shape[-2:]), np.float32)
    for variable, step in enumerate(steps):
        previous = np.zeros(shape[-2:], np.int32)
        for position, is_relative in enumerate(follows[:, variable].tolist()):
            codes = planes[position, variable].numpy().T.copy().view("<i4").reshape(shape[-2:])
            numbers = (codes >> 1) ^ -(codes & 1)
            previous = numbers + previous if is_relative else numbers
            maps[position, variable] = previous.cumsum(axis=1) * step
    maps[np.unpackbits(missing.numpy(), count=maps.size).view(bool).reshape(maps.shape)] = np.nan
    return torch.from_numpy(maps.reshape(shape))


def deflate(archive: IO[bytes], target: IO[bytes]) -> None:
    """Copy a ZIP archive, and deflate the parts that gain by it."""
    with zipfile.ZipFile(archive) as plain, zipfile.ZipFile(target, "w", compresslevel=LEVEL) as deflated:
        for part in plain.infolist():
            values = plain.read(part)
            starts = range(0, len(values), max(SAMPLED_BYTES, len(values) // PIECES))
            sample = b"".join(values[start : start + SAMPLED_BYTES] for start in starts)
            shrinks = len(zlib.compress(sample, 1)) < WORTHWHILE * len(sample)
            deflated.writestr(part.filename, values, zipfile.ZIP_DEFLATED if shrinks else zipfile.ZIP_STORED)
