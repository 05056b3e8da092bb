"""More draws than fit in memory, a chunk at a time. The loop runs on the host."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxsample.faults import Checkable, Status, check
from jaxsample.numerics import arguments
from jaxsample.samplers.draws import Draws
from jaxsample.samplers.estimates import Estimate, report
from jaxsample.samplers.pooling import Pool, summarised
from jaxsample.samplers.weighted import Weighted
from jaxsample.samplers.weights import MAX_PARTICLES

# Each chunk takes one of a key's children.
_MOST_CHUNKS = 2**32


def _as_weighted(chunk: Any) -> Weighted:
    if isinstance(chunk, Weighted):
        return chunk
    if isinstance(chunk, Draws):
        return Weighted(chunk.samples, jnp.where(chunk.mask, 0.0, -jnp.inf), _inherited_status=chunk.status)
    if isinstance(chunk, Checkable):
        raise TypeError(f"draw must return points, Draws or Weighted, got {type(chunk).__name__}")
    rows = jnp.atleast_1d(jax.tree.leaves(chunk)[0])
    return Weighted(chunk, jnp.zeros_like(rows, float).sum(axis=range(1, rows.ndim)))


@dataclass(frozen=True)
class Chunks:
    """What `in_chunks` returns. Each pass over it makes the same draws anew, and keeps none."""

    key: Array
    draw: Callable[[Array, int], Any]
    num_samples: int
    chunk_size: int
    progress: bool

    def __len__(self) -> int:
        return -(-self.num_samples // self.chunk_size)

    def __iter__(self) -> Iterator[Any]:
        for chunk in self._each(lambda chunk: chunk):
            yield check(chunk) if isinstance(chunk, Checkable) else chunk

    def expectation(self, f: Callable[[Any], Any]) -> Estimate:
        """As `Weighted.expectation` would give it for all the points together."""
        return self._estimate(f, normalise=True)

    def integral(self, f: Callable[[Any], Any] | None = None) -> Estimate:
        """As `Weighted.integral` would. Unweighted draws have a density whose integral is 1."""
        return self._estimate((lambda point: 1.0) if f is None else f, normalise=False)

    def _each(self, use: Callable[[Any], Any]) -> Iterator[Any]:
        """`use(chunk)`, compiled together with the draws."""
        from tqdm.auto import tqdm

        run = jax.jit(lambda key, number, size: use(self._chunk(key, number, size)), static_argnums=2)
        with tqdm(total=self.num_samples, unit=" draws", unit_scale=True, disable=not self.progress) as bar:
            for number in range(len(self)):
                yield jax.block_until_ready(run(self.key, np.uint32(number), self._size(number)))
                bar.update(self._size(number))

    def _size(self, number: int) -> int:
        return min(self.chunk_size, self.num_samples - number * self.chunk_size)

    def _chunk(self, key: Array, number: ArrayLike, size: int) -> Any:
        return self.draw(jax.random.fold_in(key, number), size)

    def _estimate(self, f: Callable[[Any], Any], *, normalise: bool) -> Estimate:
        sizes = {self._size(0), self._size(len(self) - 1)}

        def summarise(chunk: Any) -> tuple[Array, Any]:
            weighted, is_weighted = _as_weighted(chunk), isinstance(chunk, Weighted)
            if weighted.log_weights.size not in sizes:
                raise ValueError(f"draw(key, size) must give size points, got {weighted.log_weights.size:,}")
            return weighted.status, summarised(
                weighted, f, self.num_samples, normalise=normalise or not is_weighted
            )

        pool = Pool(self.num_samples)
        for number, (status, summaries) in enumerate(map(jax.device_get, self._each(summarise))):
            # One chunk may have no weight at all. Made again outside jit, a faulty one explains itself.
            if status not in (Status.OK, Status.ZERO_WEIGHTS):
                check(self._chunk(self.key, np.uint32(number), self._size(number)))
            pool.add(summaries)
        return report(pool.estimate())


def in_chunks(
    key: Array,
    draw: Callable[[Array, int], Any],
    num_samples: int,
    *,
    chunk_size: int = 2**20,
    progress: bool = True,
) -> Chunks:
    """`num_samples` draws, made by `draw(key, size)` under `jit`, with a new key for each chunk.

    `draw` returns points, `Draws` or `Weighted`, as `distribution.sample` or a call of a sampler does. Loop
    over the result, or ask it for an estimate. Call it outside `jit`.
    """
    key = arguments.as_key(key)
    arguments.require_function("draw", draw, "a key and a size")
    if arguments.is_traced(key):
        raise TypeError("in_chunks loops on the host: call it outside jit, vmap and grad")
    size = arguments.as_count("chunk_size", chunk_size, MAX_PARTICLES)
    return Chunks(
        key, draw, arguments.as_count("num_samples", num_samples, size * _MOST_CHUNKS), size, progress
    )
