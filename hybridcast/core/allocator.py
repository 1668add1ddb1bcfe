"""Having the C library keep the memory that a process frees, for the next batch."""

import ctypes
import os
import platform

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
# So much may lie free at the heap's end.
KEPT_BYTES = 2**29


def keep_freed_memory() -> None:
    """Stop glibc from returning each batch's arrays to the system, which must then fault them in and zero them again.

    It holds for the whole process, so only hybridcast's own processes call it. The user's own tuning of malloc stays.
    """
    is_tuned = any(name.startswith("MALLOC_") and "THRESHOLD" in name for name in os.environ)
    if platform.system() == "Linux" and not is_tuned and hasattr(libc := ctypes.CDLL(None), "gnu_get_libc_version"):
        # Raising M_MMAP_THRESHOLD is not enough: it stops at 32 MB, which an LSTM's workspace exceeds.
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
