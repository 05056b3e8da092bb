"""A variational fit through truncated draws: an Equinox model, trained by Optax.

Each rate lies in [0, 3] with a flat prior and has one noisy reading, so the best guide is known.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

import jaxsample as js

LOW, HIGH, NOISE = 0.0, 3.0, 0.5


def draws_and_log_probs(key, loc, scale, count):
    guide = js.truncate(js.Normal(loc, scale), LOW, HIGH)
    draws = guide.sample(key, count)
    # With the density held still, the gradient has no noise at the optimum (Roeder et al. 2017).
    return draws, jax.lax.stop_gradient(guide).log_prob(draws)


class Guide(eqx.Module):
    loc: jax.Array
    log_scale: jax.Array


def fit(key, readings, steps, count, draw=draws_and_log_probs):
    def loss(guide, key):
        rates, log_probs = draw(key, guide.loc, jnp.exp(guide.log_scale), count)
        return jnp.sum(log_probs + ((readings - rates) / NOISE) ** 2 / 2) / count

    def step(carry, key):
        guide, state = carry
        updates, state = optimiser.update(jax.grad(loss)(guide, key), state)
        return (optax.apply_updates(guide, updates), state), None

    optimiser = optax.adam(optax.cosine_decay_schedule(0.1, steps))
    guide = Guide(jnp.ones_like(readings), jnp.zeros_like(readings))
    return jax.lax.scan(step, (guide, optimiser.init(guide)), jax.random.split(key, steps))[0][0]


if __name__ == "__main__":
    readings = jnp.array([-0.4, 0.3, 1.5, 3.2])
    guide = jax.jit(fit, static_argnums=(2, 3))(jax.random.key(0), readings, 3000, 64)
    for reading, loc, scale in zip(readings, guide.loc, jnp.exp(guide.log_scale), strict=True):
        print(f"loc {loc:7.3f}, truth {reading:<7.3f}scale {scale:.3f}, truth {NOISE}")
