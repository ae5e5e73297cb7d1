"""The (tensor, data, sequence) mesh, and how an array is laid over it."""

from collections.abc import Sequence
from math import prod
from typing import Any

from jax.experimental.mesh_utils import create_device_mesh
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

AXES = ("tensor", "data", "sequence")
AUTO = (AxisType.Auto,) * len(AXES)

Split = tuple[str, ...]  # the mesh axes that one dimension of an array is divided over


def default_shape(devices: int) -> tuple[int, int, int]:
    return (devices, 1, 1) if devices % 2 else (devices // 2, 2, 1)


def make_mesh(devices: Sequence[Any], shape: Sequence[int] | None = None) -> Mesh:
    shape = shape or default_shape(len(devices))
    return Mesh(create_device_mesh(shape, devices[: prod(shape)], allow_split_physical_axes=True), AXES, AUTO)


def shards(mesh: Mesh, split: Split) -> int:
    return prod(mesh.shape[axis] for axis in split)


def spec(*splits: Split) -> PartitionSpec:
    return PartitionSpec(*(split or None for split in splits))


def fitted(mesh: Mesh, shape: Sequence[int], splits: Sequence[Split]) -> NamedSharding:
    """Divide an array's first dimensions. JAX has no uneven shards, so one that doesn't divide stays whole."""
    even = (() if size % shards(mesh, split) else split for size, split in zip(shape, splits, strict=False))
    return NamedSharding(mesh, spec(*even))
