"""One of two processes that share four CPU devices: python -m tests.two_processes ADDRESS NUMBER"""

import sys

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

import jaxsample as js
from tests.helpers import LOG_BOUND, log_gamma_density


def results(out_sharding):
    key, proposal = jax.random.key(0), js.Cauchy(10.0, 5.0)
    weighted = js.importance_sample(key, log_gamma_density, proposal, 2**15, out_sharding=out_sharding)
    draws = js.truncate(js.Normal(), 1.0).sample(key, 1000, out_sharding=out_sharding)
    return draws, weighted.expectation(lambda x: x).value, weighted.resample(key).samples


def main(address, number):
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(address, 2, int(number), coordinator_bind_address=address)
    rows = NamedSharding(jax.make_mesh((4,), ("rows",)), PartitionSpec("rows"))
    for found, expected in zip(results(rows), results(None), strict=True):
        assert not found.is_fully_addressable
        for shard in found.addressable_shards:
            np.testing.assert_allclose(shard.data, np.asarray(expected)[shard.index], rtol=1e-5)
    draws = js.rejection_sample(
        jax.random.key(0),
        log_gamma_density,
        js.Cauchy(10.0, 5.0),
        4000,
        log_bound=LOG_BOUND,
        out_sharding=rows,
    )
    assert abs(float(draws.samples.mean()) - 10) < 0.25


if __name__ == "__main__":
    main(*sys.argv[1:])
