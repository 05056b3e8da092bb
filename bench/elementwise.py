"""The shapes that models use, with parameters for each element: python -m bench.elementwise"""

import inspect
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as nd
from jax import lax, random
from scipy import stats

import jaxsample as js
from bench import gpu_peers
from bench.harness import jitted, main, plain
from bench.jobs import KEY, ON_CPU, RNG, random_log_weights, uniform

STEP_COUNT = 100
# The fastest mode, where this version of JAX has it. Its samples have a small bias.
FASTEST = {"method": "approximate"} if "method" in inspect.signature(random.gamma).parameters else {}


def make_log_uniform(low, high, size):
    return np.exp(uniform(np.log(low), np.log(high), size))


make_shapes, make_rates = partial(make_log_uniform, 0.4, 40), partial(make_log_uniform, 0.4, 1100)
sample_gamma, sample_poisson = partial(random.gamma, **FASTEST), partial(random.poisson, **FASTEST)


def sample_student_t(key, df):
    first, second = random.split(key)
    return random.normal(first, df.shape) * lax.rsqrt(sample_gamma(second, df / 2) / (df / 2))


def sample_negative_binomial(key, mean, concentration):
    first, second = random.split(key)
    return sample_poisson(first, mean / concentration * sample_gamma(second, concentration))


# For each family: what makes each parameter, and the samplers of jax.random and of NumPy's Generator.
FAMILIES = {
    "Gamma": ([make_shapes], sample_gamma, lambda a: RNG.standard_gamma(a, dtype=a.dtype)),
    "InverseGamma": (
        [make_shapes],
        lambda key, a: 1 / sample_gamma(key, a),
        lambda a: 1 / RNG.standard_gamma(a, dtype=a.dtype),
    ),
    "Beta": ([make_shapes] * 2, partial(random.beta, **FASTEST), RNG.beta),
    "StudentT": ([make_shapes], sample_student_t, RNG.standard_t),
    "Poisson": ([make_rates], sample_poisson, RNG.poisson),
    "Binomial": (
        [lambda size: make_log_uniform(1, 3000, size).astype(np.int32), partial(uniform, 0.02, 0.98)],
        random.binomial,
        RNG.binomial,
    ),
    "NegativeBinomial2": (
        [make_rates, make_shapes],
        sample_negative_binomial,
        lambda mean, shape: RNG.negative_binomial(shape, shape / (shape + mean)),
    ),
}


def benchmark_samples(name, size):
    makers, jax_sampler, numpy_sampler = FAMILIES[name]
    parameters = [make(size) for make in makers]
    peers = {"jax.random": jitted(jax_sampler, KEY, *parameters)}
    peers |= (
        {"NumPy": plain(numpy_sampler, *parameters)} if ON_CPU else gpu_peers.sample_family(name, parameters)
    )
    return jitted(lambda key, *values: getattr(js, name)(*values).sample(key), KEY, *parameters), peers


def benchmark_truncated_samples(name, size):
    """SciPy inverts its CDF. NumPyro truncates the gamma too."""
    values, (low, high) = uniform(4, 16, size), (5, 30)
    frozen = {"Gamma": stats.gamma, "Poisson": stats.poisson}[name](values)
    start = low - (name == "Poisson")
    peers = {"SciPy": plain(lambda: frozen.ppf(RNG.uniform(frozen.cdf(start), frozen.cdf(high))))}
    if name == "Gamma":

        def sample_numpyro(key, a):
            return nd.TruncatedGamma(a, 1.0, low=5.0, high=30.0, validate_args=False).sample(key)

        peers["NumPyro"] = jitted(sample_numpyro, KEY, values)
    return jitted(lambda key, a: js.truncate(getattr(js, name)(a), low, high).sample(key), KEY, values), peers


def build_normal(loc, scale, low, high):
    return js.truncate(js.Normal(loc, scale), low, high)


def build_numpyro_normal(loc, scale, low, high):
    return nd.TruncatedNormal(loc, scale, low=low, high=high, validate_args=False)


def compare_normals(run, *arguments):
    """`run` takes the function that builds a truncated normal."""
    ours, theirs = (jitted(partial(run, build), *arguments) for build in (build_normal, build_numpyro_normal))
    return ours, {"NumPyro": theirs}


def repeat_in_scan(function):
    """Each step's input depends on the result before, so that nothing is hoisted out of the loop."""

    def run_steps(key, start, *others):
        def run_step(last, key):
            return function(key, start + 1e-3 * last, *others), None

        return lax.scan(run_step, start, random.split(key, STEP_COUNT))[0]

    return run_steps


def benchmark_moment(name, size):
    return compare_normals(
        lambda build, loc, scale: getattr(build(loc, scale, -1.0, 1.0), name),
        uniform(-1, 1, size),
        uniform(0.2, 1, size),
    )


def benchmark_likelihood(high, size):
    """Gradient ascent on a regression's intercept, slope and scale."""

    def fit_regression(build, x, y):
        def compute_log_likelihood(point):
            return build(point[0] + point[1] * x, point[2], 0.0, high).log_prob(y).sum()

        def run_step(point, _):
            value, gradient = jax.value_and_grad(compute_log_likelihood)(point)
            return point + 1e-3 / size * gradient, value

        return lax.scan(run_step, jnp.array([0.1, 1.0, 0.7], x.dtype), length=STEP_COUNT)

    return compare_normals(fit_regression, uniform(-1, 1, size), uniform(0.1, 2, size))


def benchmark_scan(width, size):
    def run_chain(sampler):
        def sample_step(key, low):
            return sampler(key, low, jnp.inf if width is None else low + width)

        return jitted(repeat_in_scan(sample_step), KEY, low)

    low = uniform(-3, 3, size)
    return run_chain(js.random.truncated_normal), {"jax.random": run_chain(random.truncated_normal)}


def differentiate_samples(build, key, *parameters):
    return jax.grad(lambda values: jnp.sum(build(*values).sample(key) ** 2))(parameters)


def benchmark_normal_gradient(size):
    def differentiate_normal(build, *arguments):
        return differentiate_samples(partial(build, low=-1.0, high=1.0), *arguments)

    return compare_normals(differentiate_normal, KEY, uniform(-1, 1, size), uniform(0.2, 1, size))


def benchmark_step(function, size):
    """`function(build, key, loc, scale)` in `scan`, where a step has no dispatch overhead."""

    def run_steps(build, *arguments):
        return repeat_in_scan(partial(function, partial(build, low=-1.0, high=1.0)))(*arguments)

    return compare_normals(run_steps, KEY, uniform(-1, 1, size), uniform(0.2, 1, size))


def compute_mean(build, key, loc, scale):
    return build(loc, scale).mean


def compute_total_gradient(build, key, loc, scale):
    return sum(differentiate_samples(build, key, loc, scale))


def benchmark_gradient(name, size):
    makers, jax_sampler, _ = FAMILIES[name]
    parameters = [make(size) for make in makers]
    ours, theirs = (
        jitted(partial(differentiate_samples, build), KEY, *parameters)
        for build in (getattr(js, name), partial(getattr(nd, name), validate_args=False))
    )
    fastest = jitted(jax.grad(lambda values, key: jnp.sum(jax_sampler(key, *values) ** 2)), parameters, KEY)
    return ours, {"NumPyro": theirs, "jax.random": fastest}


def benchmark_icdf(size):
    low = uniform(-3, 3, size)
    arguments = uniform(0, 1, size), low, low + uniform(0.5, 3, size)
    ours = jitted(lambda u, low, high: build_normal(0.0, 1.0, low, high).icdf(u), *arguments)
    return ours, {"truncnorm.ppf": jitted(jax.scipy.stats.truncnorm.ppf, *arguments)}


def benchmark_rows(class_count):
    logits = 3 * random_log_weights(64, class_count)
    ours = jitted(lambda key, logits: js.Categorical(logits=logits).sample(key), KEY, logits)
    return ours, {"jax.random": jitted(random.categorical, KEY, logits)} | gpu_peers.sample_rows(logits)


LARGE = 300_000 if ON_CPU else 2**24
# Each job's function of the size, and its sizes.
JOBS = {
    **{name: (partial(benchmark_samples, name), [1536, LARGE]) for name in FAMILIES},
    **{
        f"truncated {name}": (partial(benchmark_truncated_samples, name), [1536, 100_000])
        for name in ("Gamma", "Poisson") * ON_CPU
    },
    "normal, samples in scan, one bound": (partial(benchmark_scan, None), [24, 1500]),
    "normal, samples in scan, two bounds": (partial(benchmark_scan, 1.5), [24, 1500]),
    "normal, gradient of samples": (benchmark_normal_gradient, [1536, LARGE]),
    "normal, gradient of samples in scan": (partial(benchmark_step, compute_total_gradient), [24, 1536]),
    "normal, mean in scan": (partial(benchmark_step, compute_mean), [24, 1536]),
    "normal, gradient of log_prob in scan, one bound": (partial(benchmark_likelihood, None), [1536, 30_000]),
    "normal, gradient of log_prob in scan, two bounds": (partial(benchmark_likelihood, 3.0), [1536, 30_000]),
    "normal, icdf": (benchmark_icdf, [1536, LARGE]),
    **{f"normal, {name}": (partial(benchmark_moment, name), [1536, LARGE]) for name in ("mean", "variance")},
    **{
        f"gradient of {name}": (partial(benchmark_gradient, name), [1536, LARGE])
        for name in ("Gamma", "Beta")
    },
    "Categorical, 64 rows": (benchmark_rows, [1000, 50_000]),
}

if __name__ == "__main__":
    main(__doc__, {name: job for name, (job, _) in JOBS.items()}, lambda name: JOBS[name][1])
