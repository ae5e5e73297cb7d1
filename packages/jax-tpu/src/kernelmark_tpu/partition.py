"""How attention is divided over a mesh, and how far each dimension is padded so that it divides."""

from dataclasses import dataclass

from jax.sharding import Mesh

from kernelmark.workloads import Attention
from kernelmark_tpu.mesh import Split, shards

LONGEST_CROSS_ATTENTION = 10_000  # keys


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


@dataclass(frozen=True)
class Partition:
    """Keys are never divided along their length, so no shard needs another's softmax."""

    name: str
    batch: Split = ()
    heads: Split = ()
    queries: Split = ()

    @property
    def of_queries(self) -> tuple[Split, ...]:
        return (self.batch, self.heads, self.queries)

    @property
    def of_keys(self) -> tuple[Split, ...]:
        return (self.batch, self.heads)


REPLICATED = Partition("replicated")
BY_HEADS = Partition("heads", batch=("data",), heads=("tensor",), queries=("sequence",))
BY_QUERIES = Partition("queries", batch=("data",), queries=("tensor", "sequence"))


def partition_for(case: Attention, devices: int) -> Partition:
    if case.heads < devices:
        return REPLICATED
    return BY_HEADS if case.kv_len > LONGEST_CROSS_ATTENTION else BY_QUERIES


@dataclass(frozen=True)
class Tiling:
    """A case on a mesh, in tiles of `block_q` queries by `block_kv` keys."""

    case: Attention
    mesh: Mesh
    block_q: int
    block_kv: int

    @property
    def partition(self) -> Partition:
        return partition_for(self.case, self.mesh.size)

    @property
    def batch(self) -> int:
        return round_up(self.case.batch, shards(self.mesh, self.partition.batch))

    @property
    def copies(self) -> int:
        """Of each key head: the fewest that share the query heads out as evenly as can be."""
        case, count = self.case, shards(self.mesh, self.partition.heads)
        divisors = (n for n in range(1, case.group + 1) if case.group % n == 0)
        return min(divisors, key=lambda n: round_up(case.kv_heads * n, count) * case.group // n)

    @property
    def kv_heads(self) -> int:
        return round_up(self.case.kv_heads * self.copies, shards(self.mesh, self.partition.heads))

    @property
    def heads(self) -> int:
        return self.kv_heads * self.case.group // self.copies

    @property
    def query_shards(self) -> int:
        return shards(self.mesh, self.partition.queries)

    @property
    def rows(self) -> int:
        """Queries in a shard."""
        return -(-self.case.q_len // self.query_shards)

    @property
    def padded_rows(self) -> int:
        """Each shard pads its own, so that no query has to move to another chip."""
        return round_up(self.rows, self.block_q)

    @property
    def padded_keys(self) -> int:
        return round_up(self.case.kv_len, self.block_kv)

    @property
    def bytes(self) -> int:
        """Of the padded inputs and output, over all the chips."""
        case, partition = self.case, self.partition
        sequences = self.mesh.size * self.batch // shards(self.mesh, partition.batch)
        rows = (self.heads * self.padded_rows + self.kv_heads * self.padded_keys) // shards(self.mesh, partition.heads)
        return sequences * rows * (case.head_dim + case.value_dim) * case.item_size
