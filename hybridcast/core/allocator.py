"""Tuning how hybridcast's own processes manage their memory. The Python interface leaves a user's process alone."""

import ctypes
import gc
import os
import platform

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
# The heap never shrinks, since each step on a large grid frees and then needs gigabytes. Its peak stays the same.
NEVER_TRIM = -1
# Python looks for cycles of garbage after this many new objects. By default it does so after 700, and then spends a
# fifth of the time that it takes to import torch on searching the modules again and again.
OBJECTS_BETWEEN_COLLECTIONS = 20_000


def tune_memory() -> None:
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    keep_freed_memory()


def keep_freed_memory() -> None:
    """Stop glibc from returning each batch's arrays to the system, which must then fault them in and zero them again.

    The change applies to the whole process. It is skipped if the user has tuned malloc's thresholds.
    """
    is_tuned = any(name.startswith("MALLOC_") and "THRESHOLD" in name for name in os.environ)
    if platform.system() == "Linux" and not is_tuned and hasattr(libc := ctypes.CDLL(None), "gnu_get_libc_version"):
        # Raising M_MMAP_THRESHOLD is not enough: it stops at 32 MB, which an LSTM's workspace exceeds.
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, NEVER_TRIM)
