"""Process-wide allocator settings for CPU training and inference."""

import ctypes
import os
import platform
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_RELEASE_ABOVE_BYTES = 7 * 2**30

_is_retention_enabled = False


def prefer_huge_pages() -> None:
    """Reduce the page faults of large tensors. Torch reads the variable once, so call this before importing it."""
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def enable_memory_retention() -> None:
    """Allow `keep_freed_memory` to change the allocator settings of this process."""
    global _is_retention_enabled
    _is_retention_enabled = True


def keep_freed_memory() -> None:
    """Stop glibc from returning freed tensors to the kernel: the page faults can take half of a CPU step.

    Call this when loading a model, and no earlier: it raises the peak memory of commands that load none, such as
    `score`, by about 15%. It has no effect unless `enable_memory_retention` was called.
    """
    if _is_retention_enabled and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def release_freed_memory() -> None:
    """Trim the heap if the resident size exceeds `_RELEASE_ABOVE_BYTES`, which fragmentation can cause."""
    if platform.libc_ver()[0] == "glibc":
        resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
        if resident_pages * os.sysconf("SC_PAGE_SIZE") > _RELEASE_ABOVE_BYTES:
            ctypes.CDLL("libc.so.6").malloc_trim(0)
