"""Each feature's program for an H100, compiled and not timed: python -m bench.gpu_program

On a machine with no GPU, set JAX_PLATFORMS=cpu.
"""

import argparse
from functools import partial

import jax
import jax.numpy as jnp
from jax import random

import jaxsample as js
from bench import elementwise, own, peers
from bench.elementwise import build_normal, build_numpyro_normal, differentiate_samples
from bench.hlo_counts import compile_to_hlo, count_work
from bench.jobs import KEY, importance_estimate, rejection_draws


def make_floats(*shape):
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def sample_family(name, key, *parameters):
    return getattr(js, name)(*parameters).sample(key)


def define_jobs(size):
    """For each job: our function of a key and arrays, the peer's or None, and the arrays."""
    each, scalar, table = make_floats(size), make_floats(), make_floats(1000)

    def compare_normals(run, *arrays):
        return partial(run, build_normal), partial(run, build_numpyro_normal), arrays

    def differentiate_log_prob(build, key, loc, x):
        return jax.grad(lambda loc: build(loc, 0.5, 0.0, None).log_prob(x).sum())(loc)

    def sample_truncated(name, key, *parameters):
        return js.truncate(getattr(js, name)(*parameters), 1, 9).sample(
            key, () if parameters[0].ndim else size
        )

    def sample_box(key, covariance):
        return js.truncate(js.MultivariateNormal(0.0, covariance), 1.0).sample(key, size // 10)

    def sample_fitted_proposal(key, start):
        return js.fit_proposal(key, lambda x: -jnp.sum(x**4), start).sample(key, (size // 10,))

    def estimate_rare_event(key, loc):
        return js.rare_event(key, jnp.sum, js.Normal(loc, 1.0), 20.0, size // 10).value

    return {
        "Truncated normal": (
            lambda k, a, b: build_normal(0.0, 1.0, a, b).sample(k),
            random.truncated_normal,
            [each] * 2,
        ),
        "Its gradient": compare_normals(
            lambda build, k, loc: differentiate_samples(
                partial(build, scale=0.5, low=-1.0, high=1.0), k, loc
            ),
            each,
        ),
        "Gradient of its `log_prob`": compare_normals(differentiate_log_prob, each, each),
        "Its `mean`": compare_normals(lambda build, k, loc: build(loc, 0.5, -1.0, 1.0).mean, each),
        "Its `icdf`": compare_normals(
            lambda build, k, loc, u: build(loc, 0.5, -1.0, 1.0).icdf(u), each, each
        ),
        **{
            f"`{name}`": (partial(sample_family, name), sampler, [each] * len(makers))
            for name, (makers, sampler, _) in elementwise.FAMILIES.items()
        },
        **{
            f"Truncated `{name}`": (partial(sample_truncated, name), None, [each])
            for name in ("Exponential", "Logistic", "Gamma", "StudentT", "Poisson")
        },
        **{
            f"Truncated `{name}`, shared": (partial(sample_truncated, name), None, [scalar])
            for name in ("Gamma", "Poisson")
        },
        "`Categorical`, 64 rows": (
            lambda k, logits: js.Categorical(logits=logits).sample(k),
            random.categorical,
            [make_floats(64, size // 64)],
        ),
        "`Categorical`, 1,000 classes": (
            lambda k, p: js.Categorical(p).sample(k, size),
            lambda k, p: random.choice(k, len(p), (size,), p=p),
            [table],
        ),
        "`Tabulated`": (lambda k, x, density: js.Tabulated(x, density).sample(k, size), None, [table] * 2),
        "`Mixture` of 5": (
            lambda k, loc: js.Mixture(js.Normal(loc, 1.0)).sample(k, size),
            None,
            [make_floats(5)],
        ),
        "`from_log_density`": (lambda k, a: own.fitted("double well", a).sample(k, size), None, [scalar]),
        "Rejection": (
            lambda *arguments: rejection_draws(*arguments, size).samples,
            partial(peers.jax_rejection, size=size),
            [scalar] * 2,
        ),
        "Importance estimate": (
            partial(importance_estimate, size=size),
            partial(peers.importance_estimate, size=size),
            [scalar] * 2,
        ),
        **{
            f"Resampling, {method}": (
                lambda k, log_weights, method=method: js.resample(k, log_weights, method=method).indices,
                partial(peers.blackjax_resample, method=method),
                [each],
            )
            for method in ("systematic", "stratified", "multinomial", "residual")
        },
        "Box in 10 dimensions": (sample_box, None, [make_floats(10, 10)]),
        "`fit_proposal`, 10 dimensions": (sample_fitted_proposal, None, [make_floats(10)]),
        "`rare_event`, 10 dimensions": (estimate_rare_event, None, [make_floats(10)]),
    }


def describe_program(function, arrays, size):
    if function is None:
        return ""
    counts = count_work(compile_to_hlo(function, KEY, *arrays))
    return (
        f"{counts.kernels}, {counts.conditionals}, {counts.dynamic_loops}, {counts.bytes_moved / size:,.0f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=float, default=6e6)
    parser.add_argument(
        "--only", nargs="+", default=[""], help="run the jobs whose names contain one of these"
    )
    options = parser.parse_args()
    size = int(options.size)
    print(
        f"JAX {jax.__version__}, {size:,} elements: kernels, conditionals, dynamic loops, bytes an element\n"
    )
    print("| job | jaxsample | peer |\n|---|--:|--:|")
    for name, (ours, theirs, arrays) in define_jobs(size).items():
        if any(word in name for word in options.only):
            cells = (describe_program(function, arrays, size) for function in (ours, theirs))
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
