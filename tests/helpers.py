"""The problem that most sampler tests share, and statistical checks that fail by chance once in 10**6."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxsample.numerics.uniforms import level_of_words, random_level_words

FALSE_ALARM = 1e-6
SIGMAS = 4.9
LOG_BOUND = math.log(2.3)
# They share their numerics with the gamma and the Poisson, and take as long to compile.
SLOW_FAMILIES = ("Beta", "Binomial", "InverseGamma", "NegativeBinomial2", "StudentT")
METHODS = ("systematic", "stratified", "multinomial", "residual")


def in_group(family, *values):
    """A family's tests go to one worker, which compiles it once."""
    marks = [pytest.mark.xdist_group(f"summary of {family}")] + [pytest.mark.slow] * (family in SLOW_FAMILIES)
    return pytest.param(family, *values, marks=marks)


def quick_only(names, *quick):
    """The names as parameters, all slow but a few."""
    assert set(quick) <= set(names)
    return [pytest.param(name, marks=[] if name in quick else pytest.mark.slow) for name in names]


def log_gamma_density(x, shape=10.0):
    return jnp.where(x > 0, (shape - 1) * jnp.log(x) - x - jax.lax.lgamma(shape), -jnp.inf)


class PlainCauchy:
    def sample(self, key, sample_shape):
        return 10 + 5 * jax.random.cauchy(key, sample_shape)

    def log_prob(self, x):
        return jax.scipy.stats.cauchy.logpdf(x, 10, 5)


def follows(samples, cdf):
    return stats.kstest(np.asarray(samples, float), cdf).pvalue > FALSE_ALARM


def averages(samples, truth):
    samples = np.asarray(samples, float)
    return np.all(np.abs(samples.mean(axis=0) - truth) <= SIGMAS * stats.sem(samples, axis=0))


def scratch_bytes(function, *arguments):
    return jax.jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


def levels_of(key, count, dtype):
    """The uniforms behind `sample(key, count)`, in float64."""
    level = level_of_words(random_level_words(key, (count,), dtype))
    return np.where(level.lower < 0.5, np.float64(level.lower), 1 - np.float64(level.upper))


def differences(function, at, step=1e-5):
    """The Jacobian of a function of float64s."""
    shifts = step * np.eye(len(at))
    return np.array([(function(at + shift) - function(at - shift)) / (2 * step) for shift in shifts]).T


def u_error(x, levels, cdf):
    """Beyond what rounding x to a float explains."""
    x = np.asarray(x)
    gap = np.maximum(np.spacing(np.abs(x)), 2 * np.finfo(x.dtype).tiny).astype(float)
    return max(np.max(cdf(x - gap) - levels), np.max(levels - cdf(x + gap)))
