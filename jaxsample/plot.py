"""Pictures on Matplotlib. Each function draws on `ax`, or else the current axes, and returns it.

Points are scalars: of others, pass one coordinate. Axes span the bulk of the draws, not their extremes.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxsample.distributions.interface import Distribution
from jaxsample.distributions.univariate import Univariate
from jaxsample.faults import check
from jaxsample.numerics import arguments
from jaxsample.samplers.draws import Draws
from jaxsample.samplers.proposals import LogTarget, Proposal, log_prob_of
from jaxsample.samplers.weighted import Weighted

try:
    from matplotlib import pyplot
    from matplotlib.axes import Axes
except ModuleNotFoundError as error:
    error.add_note('jaxsample.plot needs Matplotlib: install the "plot" extra')
    raise

__all__ = ["draws", "envelope", "inverse_cdf", "running_estimate", "weights"]

Span = tuple[float, float]

_CURVE_POINTS, _MOST_DOTS, _MOST_BARS = 801, 4000, 200


def _axes(ax: Axes | None) -> Axes:
    return pyplot.gca() if ax is None else ax


def _scalars(name: str, points: Any) -> np.ndarray:
    found = None if isinstance(points, dict) else arguments.on_host(name, points)
    if found is None or found.ndim != 1 or not found.size:
        shapes = jax.tree.map(np.shape, points if found is None else found)
        raise ValueError(f"{name} must be scalar points along one axis, got {shapes}: pick one coordinate")
    return found


def _relative(weighted: Weighted) -> np.ndarray:
    log_weights = _scalars("log_weights", check(weighted).log_weights).astype(float)
    return np.exp(log_weights - log_weights.max())


def _shared_out(samples: Any) -> tuple[np.ndarray, np.ndarray]:
    """The points that count, and shares that sum to 1."""
    if isinstance(samples, Weighted):
        points, shares = samples.samples, _relative(samples)
    elif isinstance(samples, Draws):
        points, shares = samples.samples, np.asarray(samples.mask, float)
    else:
        points, shares = samples, np.ones(len(_scalars("samples", samples)))
    points = _scalars("samples", points)[shares > 0]
    if not points.size or not np.isfinite(points).all():
        raise ValueError("samples must hold draws, all finite: js.check(result) says why a run failed")
    return points, shares[shares > 0] / shares.sum()


def _bulk(points: np.ndarray, shares: np.ndarray | None = None) -> Span:
    """All but 0.2% of the mass, unless that reaches far past the middle 80%."""
    levels = [0.001, 0.1, 0.9, 0.999]
    first, low, high, last = np.quantile(points.astype(float), levels, weights=shares, method="inverted_cdf")
    reach = 1.5 * (high - low) or np.inf
    first, last = max(first, low - reach), min(last, high + reach)
    return (first, last) if first < last else (first - 0.5, last + 0.5)


def _widened(span: Span, share: float) -> Span:
    margin = share * (span[1] - span[0])
    return span[0] - margin, span[1] + margin


def _at(log_density: Any, x: np.ndarray) -> np.ndarray:
    """With -inf for a pole, or for a formula that fails outside its support."""
    logs = np.asarray(jax.jit(jax.vmap(log_density))(x), float)
    return np.where(logs < np.inf, logs, -np.inf)


def draws(
    samples: ArrayLike | Draws | Weighted,
    target: Distribution | LogTarget | None = None,
    *,
    span: Span | None = None,
    bins: int = 60,
    ax: Axes | None = None,
) -> Axes:
    """A histogram of draws or weighted points, under their target.

    `target` is a distribution, or a log density, which is scaled to the mass of the draws in view.
    """
    (points, shares), ax = _shared_out(samples), _axes(ax)
    low, high = span or _bulk(points, shares)
    x: np.ndarray
    if is_count := points.dtype.kind in "iub":
        points, first, last = points.astype(int), int(np.ceil(low)), int(high)
        width = (last - first) // _MOST_BARS + 1
        edges, x = np.arange(first, last + width + 1, width) - 0.5, np.arange(first, last + 1, width)
        x += (width - 1) // 2
    else:
        edges, x = np.linspace(low, high, bins + 1), np.linspace(low, high, _CURVE_POINTS)
    masses = np.histogram(points, edges, weights=shares)[0]
    heights = masses / np.diff(edges)
    ax.stairs(heights, edges, fill=True, color="0.8", label=f"{len(points):,} draws")
    top = heights.max()
    if target is not None:
        is_normalised = hasattr(target, "log_prob")
        logs = _at(partial(log_prob_of, target) if is_normalised else target, x)
        if not is_normalised:
            logs -= logs.max()
            logs += np.log(masses.sum() / (np.exp(logs).mean() * (edges[-1] - edges[0])))
        ax.plot(x, np.exp(logs), "o" if is_count else "-", markersize=3, label="target")
        top = min(max(top, np.exp(logs).max()), 2 * top)
    ax.set(xlabel="x", ylabel="probability" if is_count else "density", ylim=(0, 1.1 * top or 1))
    ax.set_xlim(span or _widened((edges[0], edges[-1]), 0.03))
    ax.legend(frameon=False)
    return ax


def envelope(
    batch: Draws,
    log_target: LogTarget,
    proposal: Proposal,
    *,
    span: Span | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The target under its envelope, with the proposals of a `rejection_batch` as dots.

    A dot's height is random: under the target if it was accepted, and between the curves if not.
    """
    points, ax = _scalars("batch.samples", check(batch).samples)[:_MOST_DOTS], _axes(ax)
    kept = np.asarray(batch.mask)[:_MOST_DOTS]
    low, high = span or _widened(_bulk(points[kept] if kept.sum() > 20 else points), 0.25)
    x = np.linspace(low, high, _CURVE_POINTS)
    x = np.unique(np.round(x)).astype(int) if points.dtype.kind in "iu" else x
    everywhere = np.concatenate([x, points])
    logs = np.stack(
        [
            _at(log_target, everywhere),
            _at(partial(log_prob_of, proposal), everywhere) + float(batch.log_bound),
        ]
    )
    # An unnormalised target may lie outside the floats.
    peak = logs[1, : len(x)].max()
    unit = peak if abs(peak) > 20 else 0
    curves, (under, over) = np.split(np.exp(logs - unit), [len(x)], axis=1)
    level = np.random.default_rng(0).random(len(points))
    heights = np.where(kept, level * under, under + level * (over - under))
    for chosen, name, colour in ((~kept, "rejected", "0.7"), (kept, "accepted", "C0")):
        if chosen.any():
            ax.scatter(points[chosen], heights[chosen], 4, colour, linewidths=0, label=name)
    ax.plot(x, curves[0], "C0", label="target")
    ax.plot(x, curves[1], "C1", label="envelope")
    ax.set(xlabel="x", ylabel="relative density" if unit else "density", xlim=(low, high))
    ax.set(ylim=(0, 1.1 * curves[1].max()), title=f"{float(batch.acceptance_rate):.1%} accepted")
    ax.legend(frameon=False, markerscale=3)
    return ax


def weights(weighted: Weighted, *, ax: Axes | None = None) -> Axes:
    """The weights from the largest down, on log axes, where a heavy tail is a slope at the left."""
    ordered, ax = np.sort(_relative(weighted))[::-1], _axes(ax)
    ordered /= ordered.mean()
    ranks = np.unique(np.geomspace(1, np.count_nonzero(ordered), _CURVE_POINTS).round().astype(int))
    ess, shape = float(weighted.ess), float(weighted.pareto_k)
    ax.loglog(ranks, ordered[ranks - 1], label="weights")
    ax.axvline(ess, color="C1", linestyle="--", label=f"ESS = {ess:,.0f} of {len(ordered):,}")
    ax.set(xlabel="rank", ylabel="weight / mean weight", title=f"Pareto k = {shape:.2f}")
    ax.set(xlim=(0.8, 1.25 * len(ordered)), ylim=(max(ordered[ranks[-1] - 1], 1e-3) / 2, 2 * ordered[0]))
    ax.legend(frameon=False)
    return ax


def inverse_cdf(distribution: Univariate, u: ArrayLike | None = None, *, ax: Axes | None = None) -> Axes:
    """The CDF, with a path from each uniform in `u` to its draw. By default they are evenly spaced."""
    if not isinstance(distribution, Univariate) or distribution.batch_shape or distribution.event_shape:
        raise ValueError("distribution must be one of jaxsample's, univariate and with no batch")
    levels, ax = (np.arange(15) + 0.5) / 15 if u is None else np.ravel(arguments.on_host("u", u)), _axes(ax)
    grid = (np.arange(_CURVE_POINTS) + 0.5) / _CURVE_POINTS
    curve, points = np.split(
        np.asarray(distribution.icdf(np.concatenate([grid, levels])), float), [len(grid)]
    )
    bulk = _bulk(curve)
    shown = points[np.isfinite(points)]
    left, right = _widened((shown.min(initial=bulk[0]), shown.max(initial=bulk[1])), 0.04)
    ax.hlines(levels, left, points, "0.75", linewidth=0.8)
    ax.vlines(points, 0, levels, "0.75", linewidth=0.8)
    ax.plot(curve, grid, label="CDF")
    ax.plot(np.full_like(points, left), levels, "C1>", markersize=4, clip_on=False, label="uniforms")
    ax.plot(points, np.zeros_like(points), "C2o", markersize=4, clip_on=False, label="draws")
    ax.set(xlabel="x", ylabel="u", xlim=(left, right), ylim=(0, 1.02))
    ax.legend(frameon=False, loc="lower right")
    return ax


def running_estimate(
    samples: ArrayLike | Draws | Weighted,
    f: Callable[[Any], Any] = lambda x: x,
    *,
    normalise: bool = True,
    truth: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The estimate of E[f(X)] from the first n points, within two standard errors as if independent.

    Without `normalise`, it is the estimate of `Weighted.integral(f)`.
    """
    if isinstance(samples, Weighted):
        if samples._origin.ancestry is not None:
            raise ValueError("resampled points are sorted and repeated: plot those before resampling")
        points, shares = samples.samples, _relative(samples)
        unit = 1.0 if normalise else np.exp(float(samples.log_weights.max()))
    elif isinstance(samples, Draws):
        points, shares, unit, normalise = samples.samples, np.asarray(samples.mask, float), 1.0, True
    else:
        points = arguments.as_tree(partial(arguments.as_array, "samples"), samples)
        shares, unit = np.ones(len(jax.tree.leaves(points)[0])), 1.0
    terms = shares * np.where(shares > 0, _scalars("f's results", jax.vmap(f)(points)), 0)
    bases = shares if normalise else np.ones_like(shares)
    counts = np.unique(np.geomspace(min(10, len(terms)), len(terms), _CURVE_POINTS).round().astype(int))
    # About the final estimate, the running sums of squares do not cancel.
    final = terms.sum() / bases.sum()
    errors = terms - final * bases
    total, mass, squares, cross, base_squares = (
        np.cumsum(x)[counts - 1] for x in (errors, bases, errors**2, errors * bases, bases**2)
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        drift = total / mass
        spread = np.sqrt(np.maximum(squares - drift * (2 * cross - drift * base_squares), 0)) / mass
    value, band, ax = unit * (final + drift), 2 * unit * spread, _axes(ax)
    ax.fill_between(counts, value - band, value + band, alpha=0.25, linewidth=0, label="± 2 standard errors")
    ax.semilogx(counts, value, label="estimate")
    if truth is not None:
        ax.axhline(float(truth), color="0.2", linestyle="--", linewidth=1, label="truth")
    # The first estimates are wild, so the later ones set the scale.
    shown = np.concatenate(
        [(value + sign * band)[len(counts) // 4 :] for sign in (-1, 1)]
        + [[value[-1] if truth is None else float(truth)]]
    )
    if np.nanmin(shown) < np.nanmax(shown):
        ax.set_ylim(_widened((np.nanmin(shown), np.nanmax(shown)), 0.2))
    ax.set(xlabel="draws", ylabel="estimate", xmargin=0)
    ax.legend(frameon=False)
    return ax
