"""The mesh, and how arrays lie on it."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from tomo_jax.runtime.host import multiplies_bfloat16

_BATCH_AXIS = "batch"


@dataclasses.dataclass(frozen=True)
class Devices:
    """Data parallelism: the batch is split over all devices, and the state is on each."""

    mesh: Mesh

    @classmethod
    def all(cls) -> "Devices":
        return cls(jax.make_mesh((jax.device_count(),), (_BATCH_AXIS,), (AxisType.Auto,)))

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
        return self.mesh.devices.flat[0].platform == "cpu"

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
        return lean if self.on_cpu else {}

    def dtype(self, precision: str) -> Any:
        """The type of activations for a value of `train.precision`."""
        if precision == "auto":
            return jnp.float32 if self.on_cpu and not multiplies_bfloat16() else jnp.bfloat16
        return jnp.dtype(precision).type
