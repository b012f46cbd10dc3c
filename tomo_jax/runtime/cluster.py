"""The processes of one job: joining, passing values between them, and ending together.

Process 0, the leader, alone touches the workdir, so hosts need no shared disk. In a job of one
process every function here is trivial, and none loads JAX.
"""

import contextlib
import itertools
import logging
import os
import pickle
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeVar

from tomo_jax.errors import Interrupted, UserError
from tomo_jax.runtime.remote import as_given

T = TypeVar("T")
PEER_MISSING, STOPPED = 69, 75
"""Exit statuses, from sysexits.h."""
_CLUSTER, _FAILURE = "TOMO_JAX_CLUSTER", "tomo_jax/failure"
_POLL_SECONDS, _PATIENCE_MS = 0.5, 24 * 3600 * 1000
_barriers = itertools.count()


def rank() -> int:
    # On a TPU pod this follows the topology, and differs from the id that a process joined with.
    return sys.modules["jax"].process_index() if _is_joined() else 0


def size() -> int:
    return _state().num_processes if _is_joined() else 1


def from_leader(function: Callable[[], T]) -> T:
    """Calls the function on the leader alone, and returns its result on every process."""
    if size() == 1:
        return function()
    from jax.experimental.multihost_utils import broadcast_one_to_all

    return _exchanged(function() if rank() == 0 else None, broadcast_one_to_all)[0]


def gathered(value: T) -> list[T]:
    """Every process's value, by rank."""
    if size() == 1:
        return [value]
    from jax.experimental.multihost_utils import process_allgather

    return _exchanged(value, process_allgather)


def wait_for_all() -> None:
    """A collective gives up on a process that is a minute late; this does not."""
    if size() > 1:
        _state().client.wait_at_barrier(f"tomo_jax/{next(_barriers)}", _PATIENCE_MS)


def _exchanged(value: Any, collective: Callable[[Any], Any]) -> list[Any]:
    import numpy as np

    packed = pickle.dumps(value)
    wait_for_all()
    longest = int(np.max(collective(np.int32(len(packed) // 4 + 1))))
    # Each length is compiled anew, so lengths are rounded up. Pickle ignores what follows its end.
    unit = max(1 << 14, 1 << longest.bit_length() >> 3)
    words = np.frombuffer(packed.ljust(4 * -(-longest // unit) * unit, b"\0"), np.int32)
    return [pickle.loads(row.tobytes()) for row in np.reshape(collective(words), (-1, len(words)))]


@contextlib.contextmanager
def joined() -> Iterator[None]:
    """Joins the job that the environment names, if any. A failure in the block ends all of it."""
    if not os.environ.get(_CLUSTER):
        yield
        return
    _join(os.environ[_CLUSTER])
    if rank():
        logging.getLogger("tomo_jax").setLevel(logging.ERROR)
    finished = threading.Event()
    watcher = threading.Thread(target=_watch_for_failure, args=(finished,), daemon=True)
    watcher.start()
    stopped = None
    try:
        try:
            yield
        except Interrupted as error:  # All processes raise it at one step.
            stopped = error
        wait_for_all()
    except BaseException as error:
        _fail(error)
    finished.set()
    watcher.join()
    if stopped:
        logging.getLogger(__name__).info("%s", stopped)
        sys.exit(STOPPED)


def _join(cluster: str) -> None:
    seconds = _number("TOMO_JAX_JOIN_SECONDS", "300")
    options: dict[str, Any] = {}
    if cluster != "auto":
        count, own = _number("TOMO_JAX_PROCESSES"), _number("TOMO_JAX_PROCESS")
        if own >= count or not cluster.rpartition(":")[2].isdecimal():
            raise UserError(
                f"{_CLUSTER} must be auto or HOST:PORT, and TOMO_JAX_PROCESS below "
                "TOMO_JAX_PROCESSES."
            )
        options = {"coordinator_address": cluster, "num_processes": count, "process_id": own}
        if cluster.startswith(("127.", "localhost:", "[::1]:")):  # Then nothing outside may join.
            options["coordinator_bind_address"] = cluster
        options |= {"cluster_detection_method": "deactivate"}
    import jax

    # JAX would take SIGTERM for itself, and abort at its own time-out with no word of the cause.
    jax.config.update("jax_enable_preemption_service", False)
    message = (
        f"Timed out: not every host joined the job at {cluster} within {seconds} seconds. Check "
        "that each runs the same command and can reach process 0, or raise TOMO_JAX_JOIN_SECONDS."
    )
    timer = threading.Timer(seconds, _end, (PEER_MISSING, message))
    timer.start()
    try:
        jax.distributed.initialize(initialization_timeout=seconds + 60, **options)
        if jax.default_backend() == "gpu":
            # GPUs share out their autotuning, and would wait for a process that found its program.
            jax.config.update("jax_enable_compilation_cache", False)
    except ValueError as error:
        raise UserError(f"{_CLUSTER} is {cluster}, but no cluster was found: {error}") from error
    finally:
        timer.cancel()


def _number(name: str, default: str = "") -> int:
    if not (text := os.environ.get(name, default)).isdecimal():
        raise UserError(f"With {_CLUSTER} set, {name} must be a whole number, not {text!r}.")
    return int(text)


def _fail(error: BaseException) -> NoReturn:
    """Tells the others, who may be waiting in a collective that will never finish."""
    _end_if_another_failed()
    status, message = 1, as_given(str(error))
    if isinstance(error, KeyboardInterrupt):
        status, message = 130, "Interrupted."
    elif any(sign in message for sign in ("Gloo", "NCCL", "UNAVAILABLE")):
        status, message = PEER_MISSING, f"Lost contact with another host: {message:.300}"
    elif not isinstance(error, UserError | OSError):
        traceback.print_exception(error)
    with contextlib.suppress(Exception):  # Another was first, or the coordinator is gone.
        _state().client.key_value_set(_FAILURE, f"{status} On process {rank()}: {message}")
    _end(status, message)


def _watch_for_failure(finished: threading.Event) -> None:
    while not finished.wait(_POLL_SECONDS):
        _end_if_another_failed()


def _end_if_another_failed() -> None:
    try:
        posted = _state().client.key_value_try_get(_FAILURE)
    except Exception:  # There is no such key.
        return
    status, _, message = posted.partition(" ")
    _end(int(status), message)


def _end(status: int, message: str, once: threading.Lock = threading.Lock()) -> NoReturn:  # noqa: B008
    """Skips JAX's orderly shutdown, which would wait for every process."""
    once.acquire()
    print(f"Error: {message}", file=sys.stderr, flush=True)
    if _state().process_id == 0:
        time.sleep(6 * _POLL_SECONDS)  # The others learn of a failure through the coordinator.
    os._exit(status)


def _is_joined() -> bool:
    return "jax" in sys.modules and _state().client is not None


def _state() -> Any:
    from jax._src.distributed import global_state  # Its client has no public name.

    return global_state
