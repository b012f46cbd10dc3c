"""How glibc's allocator treats XLA's memory.

XLA on a CPU maps its scratch memory afresh at every step, and in 4 KB pages the faults take a
fifth of the step. glibc asks for huge pages only if told so when the process starts.
"""

import ctypes
import os
import platform
import sys
from pathlib import Path

_TUNABLES, _SETTING = "GLIBC_TUNABLES", "glibc.malloc.hugetlb"


def request_huge_pages() -> bool:
    """Sets the environment, unless the user has chosen. Returns whether it did."""
    tunables = os.environ.get(_TUNABLES, "")
    if platform.libc_ver()[0] != "glibc" or _SETTING in tunables:
        return False
    os.environ[_TUNABLES] = f"{tunables}:{_SETTING}=1".lstrip(":")
    return True


def release_freed_memory() -> None:
    """Hands back the gigabyte or more that compiling a step leaves behind in the heap."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def restart_with_huge_pages() -> None:
    """Restarts the command line program. Does nothing when another program has called it."""
    program = Path(sys.orig_argv[-len(sys.argv) :][0]).name
    if program in ("tomo_jax.main", "tomo-jax") and request_huge_pages():
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
