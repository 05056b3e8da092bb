import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxsample as js
from jaxsample.numerics.sobol import sobol_words
from tests.helpers import SIGMAS, PlainCauchy, follows, log_gamma_density, quick_only


def test_each_replicate_is_as_even_as_scipys_points(key):
    """A scramble permutes the boxes of each shape, so their counts are the same."""
    ours = np.asarray(sobol_words(key, 3 * 256, 6, 3, np.float32)[0]) / 2**32
    theirs = stats.qmc.Sobol(6, scramble=False).random(256)

    def counts(points, columns, bins):
        return np.sort(np.histogramdd(points[:, columns], bins, [(0, 1)] * 2)[0], axis=None)

    for columns in ([0, 1], [2, 5], [3, 4]):
        for bins in ([256, 1], [1, 256], [16, 16], [4, 64]):
            for replicate in range(3):
                assert (counts(ours[replicate::3], columns, bins) == counts(theirs, columns, bins)).all()


def test_each_point_is_uniform_and_replicates_are_independent(key):
    words = jax.jit(jax.vmap(lambda key: sobol_words(key, 8, 2, 2, np.float32)[0]))(
        jax.random.split(key, 20_000)
    )
    points = np.asarray(words) / 2**32
    assert all(follows(column, "uniform") for column in points.reshape(20_000, -1).T)
    assert follows(points[:, 0, 0] + points[:, 1, 0], stats.triang(0.5, scale=2).cdf)


def test_a_smooth_integral_is_far_more_accurate(key, dtype):
    def mean(qmc):
        weighted = js.importance_sample(key, log_gamma_density, js.Cauchy(10, 2.5), 2**14, qmc=qmc)
        return weighted.expectation(lambda x: x)

    even, random = mean(True), mean(False)
    assert even.ok and abs(even.value - 10) < 6 * even.std_error and even.std_error < random.std_error / 20


PROPOSALS = {
    "normal": lambda: js.MultivariateNormal(0, [[3, 1], [1, 3]]),
    "batch": lambda: js.Logistic([0, 1], 1),
    "t": lambda: js.MultivariateStudentT(4, 0, np.eye(2)),
    "mixture": lambda: js.Mixture(js.MultivariateNormal([[-1, 0], [1, 1]], 2 * np.eye(2)), probs=[1, 2]),
    "joint": lambda: js.Joint([js.Laplace(), js.Mixture([js.Cauchy(), js.Normal(1, 1)])]),
}


@pytest.mark.parametrize("name", quick_only(PROPOSALS, "normal"))
def test_proposals_in_several_dimensions(name, key):
    def log_target(x):
        return -(x[0] ** 2 + (x[1] - 0.5) ** 2) / 2

    total = js.importance_sample(key, log_target, PROPOSALS[name](), 30_000, qmc=True).integral()
    assert total.relative_error < 2e-3 and abs(total.value - 2 * math.pi) < 1.3 * SIGMAS * total.std_error


def test_gradients_reach_the_proposal(key):
    def second_moment(loc):
        d = js.Normal(loc, 1.0)
        return js.importance_sample(key, d.log_prob, d, 4096, qmc=True).integral(jnp.square).value

    assert jax.jit(jax.grad(second_moment))(1.5) == pytest.approx(3, abs=0.01)


def test_a_proposal_without_an_inverse_cdf_is_refused(key):
    with pytest.raises(TypeError, match="needs an inverse CDF"):
        js.importance_sample(key, log_gamma_density, PlainCauchy(), 64, qmc=True)
