"""The mesh, and how arrays lie on it."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from tomo_jax.runtime.host import multiplies_bfloat16

_BATCH_AXIS = "batch"
_LEAST_SHARDED_SIZE = 2**14


@dataclasses.dataclass(frozen=True)
class Devices:
    """Data parallelism: the batch is split over all devices of all hosts."""

    mesh: Mesh
    stand_in_for: str | None = None
    """The platform whose defaults apply, if it is not the devices' own."""

    @classmethod
    def all(cls) -> "Devices":
        return cls.of(jax.devices())

    @classmethod
    def of(cls, devices: Sequence[Any], stand_in_for: str | None = None) -> "Devices":
        # One axis has no shape to fit.
        return cls(
            Mesh(np.array(devices), (_BATCH_AXIS,), axis_types=(AxisType.Auto,)), stand_in_for
        )

    @property
    def count(self) -> int:
        return self.mesh.size

    @property
    def kind(self) -> str:
        return self.mesh.devices.flat[0].device_kind

    @property
    def summary(self) -> str:
        return f"{self.count} × {self.kind}"

    @property
    def on_cpu(self) -> bool:
        return (self.stand_in_for or self.mesh.devices.flat[0].platform) == "cpu"

    @property
    def replicated(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())

    @property
    def by_batch(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(_BATCH_AXIS))

    @property
    def compiler_options(self) -> dict[str, Any]:
        # The CPU's default order of work holds many layers' patches at once, and is no faster.
        lean = {
            "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
            "xla_cpu_prefer_vector_width": 512,
        }
        return lean if self.mesh.devices.flat[0].platform == "cpu" else {}

    def dtype(self, precision: str) -> Any:
        """The type of activations for a value of `train.precision`."""
        if precision == "auto":
            return jnp.float32 if self.on_cpu and not multiplies_bfloat16() else jnp.bfloat16
        return jnp.dtype(precision).type

    def spread(self, array: Any) -> NamedSharding:
        """Splits a large array along its longest axis that the devices divide."""
        even = [axis for axis, side in enumerate(array.shape) if side % self.count == 0]
        if array.size < _LEAST_SHARDED_SIZE or not even:
            return self.replicated
        axis = max(even, key=array.shape.__getitem__)
        return NamedSharding(self.mesh, PartitionSpec(*[None] * axis, _BATCH_AXIS))

    def own_rows(self, batch_size: int) -> list[int]:
        """The rows of a batch that this host's devices hold."""
        parts = self.by_batch.addressable_devices_indices_map((batch_size,)).values()
        return sorted(row for part in parts if part for row in range(batch_size)[part[0]])

    def place(self, rows: Any) -> Any:
        """A global batch, from each host's own rows."""
        if not self.mesh.is_multi_process:
            return rows
        return jax.make_array_from_process_local_data(self.by_batch, rows)

    def from_host(self, tree: Any, layout: Any) -> Any:
        """From a tree that every host has whole."""
        return jax.jit(_unchanged, out_shardings=layout)(tree)

    def to_host(self, tree: Any) -> Any:
        """A whole copy on every host, all of which must call this."""
        if not all(array.is_fully_replicated for array in jax.tree.leaves(tree)):
            tree = jax.jit(_unchanged, out_shardings=self.replicated)(tree)
        return jax.tree.map(np.array, jax.copy_to_host_async(tree))

    def poll_of_hosts(self) -> Callable[[bool], bool]:
        """A function that says whether any host has raised its flag, alike on all of them.

        With several hosts it answers for the call before, so that it never waits for a device.
        """
        if not self.mesh.is_multi_process:
            return bool
        total, answers = jax.jit(jnp.sum, out_shardings=self.replicated), [0]

        def poll(flag: bool) -> bool:
            answers.append(total(self.place(np.full(len(self.mesh.local_devices), flag, np.int32))))
            return bool(answers.pop(0))

        return poll


def _unchanged(tree: Any) -> Any:
    return tree
