"""A regression in NumPyro on data that were recorded only above a threshold."""

import jax
import numpy as np
import numpyro
from numpyro import distributions as dist
from numpyro.infer import MCMC, NUTS

import jaxsample as js

TRUTH = {"intercept": 1.0, "slope": 2.0, "noise": 1.5}
THRESHOLD = 0.5


def simulate(count):
    rng = np.random.default_rng(0)
    x = rng.normal(size=3 * count)
    y = rng.normal(TRUTH["intercept"] + TRUTH["slope"] * x, TRUTH["noise"])
    return np.array([x, y])[:, y > THRESHOLD][:, :count]


def truncated_normal(loc, scale, low):
    return js.to_numpyro(js.truncate(js.Normal(loc, scale), low))


def model(x, y, likelihood=truncated_normal):
    intercept = numpyro.sample("intercept", dist.Normal(0, 5))
    slope = numpyro.sample("slope", dist.Normal(0, 5))
    noise = numpyro.sample("noise", dist.HalfNormal(5))
    with numpyro.plate("data", len(x)):
        numpyro.sample("y", likelihood(intercept + slope * x, noise, low=THRESHOLD), obs=y)


if __name__ == "__main__":
    x, y = simulate(5000)
    mcmc = MCMC(NUTS(model), num_warmup=300, num_samples=500, progress_bar=False)
    mcmc.run(jax.random.key(0), x, y)
    for name, draws in mcmc.get_samples().items():
        print(f"{name:10}{draws.mean():.3f}, truth {TRUTH[name]}")
    print(f"Least squares, blind to the threshold, finds a slope of {np.polyfit(x, y, 1)[0]:.3f}")
