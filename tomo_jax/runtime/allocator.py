"""Makes the C allocator reuse XLA's scratch memory."""

import ctypes
import platform

# From glibc's malloc.h.
_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8


def reuse_freed_memory() -> None:
    """Keeps freed memory in this process. Call before JAX starts its threads.

    XLA on a CPU allocates its scratch memory at every step. glibc would map it afresh each time,
    and the page faults would cost as much as a good part of the arithmetic.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_ARENA_MAX, 1)  # The other arenas map large blocks whatever the next line says.
        mallopt(_MMAP_MAX, 0)
        mallopt(_TRIM_THRESHOLD, -1)
