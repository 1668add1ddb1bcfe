"""Keeping forecasts in full float32 on NVIDIA's GPUs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def without_tf32() -> Iterator[None]:
    """Switch off TF32, which keeps 10 bits of a float32's 23, and is cuDNN's default for convolutions and LSTMs."""
    backends: Any = torch.backends
    operations = backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul
    before = [operation.fp32_precision for operation in operations]
    for operation in operations:
        operation.fp32_precision = "ieee"
    try:
        yield
    finally:
        for operation, precision in zip(operations, before, strict=True):
            operation.fp32_precision = precision
