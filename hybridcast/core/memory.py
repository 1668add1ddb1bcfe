"""How much memory this machine has, and what to tell a user whose run needs more."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager

from hybridcast.core.errors import UserError

TRAINING_ADVICE = (
    "Lower data.batch_size (trainer.accumulate_grad_batches makes up for it), data.history or model.width, or set "
    "recompute=true. For maps, raise model.patch or cut them with data.tile=[64,64]."
)
FORECASTING_ADVICE = "Give a shorter period or fewer sites in data.path or, to predict, a shorter horizon."
# What torch's allocators say, on Unix, on Windows and on an accelerator.
COMPLAINTS = ("can't allocate memory", "not enough memory", "out of memory")


def total_memory() -> float:
    """Return the bytes of physical memory, or infinity where the system doesn't tell."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf


def is_out_of_memory(error: Exception) -> bool:
    """Tell whether an error of Python, NumPy or torch is a failure to allocate."""
    return isinstance(error, MemoryError) or any(complaint in str(error) for complaint in COMPLAINTS)


@contextmanager
def explaining_memory(advice: str) -> Iterator[None]:
    """Turn a failure to allocate into a message with this advice."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        place = "GPU" if "CUDA" in str(error) or "MPS" in str(error) else "machine"
        raise UserError(f"The {place} ran out of memory. {advice}") from error
