import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxsample as js
from tests.helpers import LOG_BOUND, SIGMAS, averages, follows, log_gamma_density, scratch_bytes


def gamma_draws(key, count=1000, log_target=log_gamma_density, scale=5.0, log_bound=LOG_BOUND, **options):
    return js.rejection_sample(key, log_target, js.Cauchy(10.0, scale), count, log_bound=log_bound, **options)


def test_gamma_under_a_cauchy_envelope(key, dtype):
    draws = gamma_draws(key, 200_000)
    assert draws.ok and draws.mask.all() and draws.samples.dtype == dtype
    assert follows(draws.samples, stats.gamma(10).cdf) and not follows(draws.samples, stats.gamma(10.1).cdf)
    assert abs(int(draws.num_proposed) - 460_000) < SIGMAS * stats.nbinom(200_000, 1 / 2.3).std()
    assert draws.acceptance_rate == pytest.approx(200_000 / int(draws.num_proposed))
    assert draws.max_log_ratio == pytest.approx(math.log(2.2628), abs=1e-4)


@pytest.mark.parametrize("count", [1, 5])
def test_every_slot_of_a_short_run_and_its_cost_are_unbiased(count, key):
    draws = jax.vmap(lambda key: gamma_draws(key, count))(jax.random.split(key, 20_000))
    assert all(follows(column, stats.gamma(10).cdf) for column in draws.samples.T)
    assert averages(draws.num_proposed, 2.3 * count)


@pytest.mark.parametrize("count", [1, 1000, 2**16, 100_001])
def test_an_exact_bound_survives_rounding_and_accepts_all(count, key):
    def log_target(x):
        return 300 - x * x / 2

    draws = js.rejection_sample(
        key, log_target, js.Normal(), count, log_bound=300 + math.log(2 * math.pi) / 2
    )
    assert count <= int(draws.num_proposed) <= count * 1.001
    assert len(np.unique(draws.samples)) > 0.99 * count


def test_batch_returns_every_proposal_beside_a_mask(key):
    draws = js.rejection_batch(key, log_gamma_density, js.Cauchy(10, 5), 200_000, log_bound=LOG_BOUND)
    assert follows(draws.samples, stats.cauchy(10, 5).cdf)
    assert follows(draws.samples[draws.mask], stats.gamma(10).cdf)
    assert draws.acceptance_rate == pytest.approx(np.mean(np.asarray(draws.mask)))


def test_no_acceptance_is_no_fault_in_a_batch(key):
    draws = js.rejection_batch(key, log_gamma_density, js.Uniform(-2, -1), 10, log_bound=0)
    assert draws.ok and not draws.mask.any() and draws.acceptance_rate == 0


def test_vector_points(key):
    def in_ball(x):
        return jnp.where(x @ x < 1, 0.0, -jnp.inf)

    draws = js.rejection_sample(key, in_ball, js.Uniform(-np.ones(3), 1), 50_000, log_bound=math.log(8))
    assert follows(np.linalg.norm(draws.samples, axis=1) ** 3, "uniform")


class LabelledNormal:
    """A proposal that is no pytree, whose points are."""

    def sample(self, key, sample_shape):
        first, second = jax.random.split(key)
        return {
            "label": jax.random.randint(first, sample_shape, 0, 4),
            "x": jax.random.normal(second, (*sample_shape, 2)),
        }

    def log_prob(self, point):
        return jax.scipy.stats.norm.logpdf(point["x"]).sum() - math.log(4)


def test_pytree_points_from_any_proposal(key):
    def log_target(point):
        return jnp.where(
            (point["label"] > 1) == (point["x"][0] > 0), LabelledNormal().log_prob(point), -jnp.inf
        )

    samples = js.rejection_sample(key, log_target, LabelledNormal(), 20_000, log_bound=0).samples
    np.testing.assert_array_equal(samples["label"] > 1, samples["x"][:, 0] > 0)
    assert follows(samples["x"][:, 0], "norm")
    failed = jax.jit(lambda key: js.rejection_sample(key, log_target, LabelledNormal(), 5, log_bound=-1))(key)
    assert (failed.samples["label"] == -1).all() and np.isnan(failed.samples["x"]).all()


def nan_below_zero(x):
    return 9 * jnp.log(x) - x - math.lgamma(10)


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ({"log_bound": math.log(2.2)}, js.Status.BOUND_VIOLATED, "envelope is too low.*reached 0.81"),
        ({"log_target": lambda x: jnp.where(x > 12, jnp.inf, -9.0)}, js.Status.BOUND_VIOLATED, "reached inf"),
        ({"log_target": nan_below_zero}, js.Status.NAN_DENSITY, "return -inf where the density is zero"),
        ({"log_target": lambda x: -jnp.inf}, js.Status.BUDGET_EXHAUSTED, "-inf at every proposal"),
    ],
)
def test_a_failed_run_raises_or_gives_nan_and_a_status(options, status, message, key):
    with pytest.raises(js.SamplingError, match=message):
        gamma_draws(key, **options)
    draws = jax.jit(lambda key: gamma_draws(key, **options))(key)
    assert draws.status == status.value and np.isnan(draws.samples).all() and not draws.mask.any()
    with pytest.raises(js.SamplingError, match=message):
        js.check(draws)


def test_a_low_envelope_fails_a_batch_too(key):
    with pytest.raises(js.SamplingError, match="envelope is too low") as caught:
        js.rejection_batch(key, log_gamma_density, js.Cauchy(10, 5), 1000, log_bound=0)
    assert not caught.value.result.mask.any()


@pytest.mark.parametrize("budget", [1, 777, 2001])
def test_an_exhausted_budget_keeps_the_draws_so_far(budget, key):
    with pytest.raises(js.SamplingError, match=f"max_proposals={budget:,} gave .* of 1,000 draws") as caught:
        gamma_draws(key, max_proposals=budget)
    partial, whole = caught.value.result, gamma_draws(key)
    assert partial.num_proposed == budget
    np.testing.assert_array_equal(partial.samples, np.where(partial.mask, whole.samples, np.nan))


def test_a_budget_of_exactly_the_cost_is_enough(key):
    whole = gamma_draws(key)
    np.testing.assert_array_equal(
        gamma_draws(key, max_proposals=int(whole.num_proposed)).samples, whole.samples
    )
    assert gamma_draws(key, max_proposals=10**15).num_proposed == float(whole.num_proposed)


def test_under_vmap_only_the_bad_problems_fail(key):
    scales, bounds = jnp.array([5.0, -5, 5, 5]), jnp.array([LOG_BOUND, LOG_BOUND, 0, math.nan])
    draws = jax.vmap(lambda scale, bound: gamma_draws(key, scale=scale, log_bound=bound))(scales, bounds)
    names = [js.Status(status).name for status in draws.status.tolist()]
    assert names == ["OK", "INVALID_PROPOSAL", "BOUND_VIOLATED", "INVALID_BOUND"]
    np.testing.assert_array_equal(np.isnan(draws.samples).mean(axis=1), [0, 1, 1, 1])
    with pytest.raises(js.SamplingError, match="3 of 4 problems failed, the first at index 1"):
        js.check(draws)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"log_target": lambda x: jnp.stack([x, x])}, ValueError, "to a real scalar"),
        ({"log_target": lambda x: x > 0}, ValueError, "to a real scalar"),
        ({"log_target": js.Normal()}, TypeError, "must be a function of one point"),
        ({"log_bound": math.inf}, ValueError, "log_bound must be finite"),
        ({"log_bound": [1, 2]}, ValueError, "log_bound must be a scalar"),
        ({"count": 0}, ValueError, "num_samples must be between"),
        ({"count": 10**12}, ValueError, "num_samples must be between"),
    ],
)
def test_a_bad_argument_is_named(options, error, message, key):
    with pytest.raises(error, match=message):
        gamma_draws(key, **options)


def test_memory_does_not_grow_as_acceptance_falls(key):
    def run(log_bound):
        return lambda key: gamma_draws(key, 10_000, log_bound=log_bound)

    assert scratch_bytes(run(math.log(1000)), key) <= 1.01 * scratch_bytes(run(math.log(2)), key)
    draws = jax.jit(run(math.log(1000)))(key)
    assert draws.acceptance_rate == pytest.approx(1e-3, rel=0.05) and follows(
        draws.samples, stats.gamma(10).cdf
    )


def shifted_draws(key, shift):
    return gamma_draws(key, log_target=lambda x: log_gamma_density(x - shift), log_bound=2.0).samples


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_a_gradient_through_draws_is_refused(wrap, key):
    with pytest.raises(TypeError, match=r"no unbiased pathwise gradient.*importance_sample"):
        jax.grad(wrap(lambda shift: shifted_draws(key, shift).mean()))(0.0)


@pytest.mark.parametrize("differentiate", [jax.grad, jax.jacfwd])
def test_draws_are_usable_under_stop_gradient(differentiate, key):
    found = differentiate(lambda shift: shift * jax.lax.stop_gradient(shifted_draws(key, shift)).mean())(0.0)
    assert found == pytest.approx(shifted_draws(key, 0.0).mean())


def test_forward_mode_is_never_a_silent_zero(key):
    assert np.isnan(jax.jacfwd(lambda shift: shifted_draws(key, shift).mean())(0.0))
