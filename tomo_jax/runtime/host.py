"""What this machine's processor can do, and where its compiled programs are kept."""

import contextlib
import functools
import hashlib
import os
import platform
import re
from pathlib import Path

_CACHE_BYTES = 2 * 10**9


@functools.cache
def processor_features() -> frozenset[str]:
    """As Linux lists them. Elsewhere none are known."""
    listing = Path("/proc/cpuinfo")
    found = listing.exists() and re.search(
        r"^(?:flags|Features)\s*:(.*)", listing.read_text(), re.M
    )
    return frozenset(found[1].split() if found else ())


def multiplies_bfloat16() -> bool:
    return "avx512_bf16" in processor_features()


def keep_compiled_programs() -> None:
    """Turns on JAX's persistent cache, unless the user has chosen. Call it before importing JAX."""
    # Machines that share a home folder must not run each other's machine code.
    features = " ".join([platform.machine(), *sorted(processor_features())])
    caches = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    folder = caches / "tomo_jax" / hashlib.sha256(features.encode()).hexdigest()[:12]
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        with contextlib.suppress(OSError):  # A home that cannot be written only costs time.
            folder.mkdir(parents=True, exist_ok=True)
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
            os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_CACHE_BYTES))
            os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.3")
