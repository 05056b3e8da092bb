"""Minimax tilting in vectorised NumPy and float64: the baseline for exact draws in a box."""

import numpy as np
from scipy import optimize, special


def _oriented(low, high):
    signs = np.where(low > -high, -1.0, 1.0)
    return signs, np.minimum(signs * low, signs * high), np.maximum(signs * low, signs * high)


def _moments(low, high):
    """The log mass and the mean of a standard normal between the bounds, and 1 less its variance."""
    signs, start, end = _oriented(np.clip(low, -1e5, 1e5), np.clip(high, -1e5, 1e5))
    log_mass = special.log_ndtr(end) + np.log(-np.expm1(special.log_ndtr(start) - special.log_ndtr(end)))
    first, last = (np.exp(-x * x / 2 - log_mass) / np.sqrt(2 * np.pi) for x in (start, end))
    return log_mass, signs * (first - last), (first - last) ** 2 + end * last - start * first


def _ordered_factor(covariance, low, high):
    size = len(low)
    factor, means, order, waiting = np.zeros((size, size)), np.zeros(size), [], list(range(size))
    for step in range(size):
        known = factor[waiting, :step]
        spreads = np.sqrt(np.diag(covariance)[waiting] - (known * known).sum(axis=1))
        centres = known @ means[:step]
        log_masses, found, _ = _moments(
            (low[waiting] - centres) / spreads, (high[waiting] - centres) / spreads
        )
        best = np.argmin(log_masses)
        factor[waiting, step] = (covariance[waiting, waiting[best]] - known @ known[best]) / spreads[best]
        means[step] = found[best]
        order.append(waiting.pop(best))
    return np.array(order), factor[order]


def numpy_draws(rng, covariance, low, high, count):
    """The mean is 0. Conditionals are plain inverse CDFs: the fastest form, which holds to 37 deviations."""
    (order, factor), size = _ordered_factor(covariance, low, high), len(low)
    scales = np.diag(factor)
    coupling, low, high = factor / scales[:, None] - np.eye(size), low[order] / scales, high[order] / scales
    links = coupling + coupling.T + coupling @ coupling.T

    def equations(centres):
        _, means, rates = _moments(low - centres, high - centres)
        return links @ means - centres, -links * rates - np.eye(size)

    centres = optimize.root(equations, np.zeros(size), jac=True).x
    log_masses, means, _ = _moments(low - centres, high - centres)
    tilts = means @ coupling
    log_bound = tilts @ (tilts / 2 + means) + np.sum(log_masses - means * centres)

    kept, found, tried = [], 0, 0
    while found < count:
        length = min(int((count - found) * (tried + 1) / (found + 1)) + 8, 2**13)
        z, log_weights = rng.random((size, length)), np.full(length, tilts @ tilts / 2 - log_bound)
        for row in range(size):
            centre = tilts[row] + coupling[row, :row] @ z[:row]
            signs, start, end = _oriented(low[row] - centre, high[row] - centre)
            below = special.ndtr(start) if np.isfinite(high[row] - low[row]) else 0
            masses = special.ndtr(end) - below
            z[row] = tilts[row] + signs * special.ndtri(below + z[row] * masses)
            log_weights += np.log(masses) - tilts[row] * z[row]
        kept.append(z[:, rng.exponential(size=length) > -log_weights])
        found, tried = found + kept[-1].shape[1], tried + length
    return (factor[np.argsort(order)] @ np.hstack(kept)[:, :count]).T
