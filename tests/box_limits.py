"""Where the truncated multivariate normal stops working: python -m tests.box_limits"""

import jax
import numpy as np
from scipy import stats

import jaxsample as js
from tests.box_cases import alternating, equal


def ill_conditioned(size, condition):
    axes = stats.ortho_group.rvs(size, random_state=0)
    return js.truncate(js.MultivariateNormal(0, axes * np.geomspace(1, condition, size) @ axes.T), 0)


CASES = {
    **{f"correlation 1/2, {size} dimensions": equal(size, 0.5, 0).distribution() for size in (100, 1000)},
    **{f"condition number {c:g}, 100 dimensions": ill_conditioned(100, c) for c in (10, 100, 1e4)},
    **{f"correlations ±{c}, 10 dimensions": alternating(10, c, 0).distribution() for c in (0.9999, 0.999999)},
    **{f"correlation {c}, 10,000 away": equal(10, c, 1e4).distribution() for c in (0.5, 0.9999)},
}


@jax.jit
def run(key, d):
    return d.mass(key, 20_000), d.draws(key, 10**4, max_proposals=10**5).acceptance_rate


if __name__ == "__main__":
    print("| orthant | log mass | its error | acceptance rate | status |\n|---|--:|--:|--:|---|")
    for name, d in CASES.items():
        mass, rate = run(jax.random.key(0), d)
        status = js.Status(int(mass.status)).name
        print(
            f"| {name} | {mass.log_value:.4g} | {mass.relative_error:.1g} | {rate:.2g} | {status} |",
            flush=True,
        )
