"""A posterior with no conjugate prior, summed up by quadrature alone: where is the lighthouse?

Its flashes reach a straight shore at places that follow a Cauchy distribution around it.
"""

import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import cauchy, norm
from scipy import integrate, optimize, stats

import jaxsample as js

FLASHES = np.array([-4.3, 0.4, 0.9, 1.1, 1.6, 7.2, 7.9, 8.1, 31.0])


def log_joint(place):
    return norm.logpdf(place, 0, 10) + cauchy.logpdf(FLASHES, place).sum()


def by_scipy():
    def integral(f, high=80):
        def joint(place):
            return f(place) * stats.norm.pdf(place, 0, 10) * stats.cauchy.pdf(FLASHES, place).prod()

        return integrate.quad(joint, -80, high, points=[x for x in (1, 8) if x < high], epsabs=0)[0]

    evidence = integral(np.ones_like)
    upper = optimize.brentq(lambda high: integral(np.ones_like, high) / evidence - 0.95, 0, 9)
    return np.log(evidence), integral(np.abs) / evidence, upper


if __name__ == "__main__":
    posterior = js.from_log_density(log_joint).prepared()
    found = posterior.log_normalizer, posterior.expectation(jnp.abs), posterior.icdf(0.95)
    for name, value, truth in zip(
        ("log evidence", "mean distance", "95% quantile"), found, by_scipy(), strict=True
    ):
        print(f"{name} {value:.6f}, truth {truth:.6f}")
