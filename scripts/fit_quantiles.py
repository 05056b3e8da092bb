"""Derive jaxsample/numerics/quantile_coefficients.py: python scripts/fit_quantiles.py

Each table is a polynomial in two variables, fitted by reweighted least squares to quantiles from mpmath.
Residuals are divided by the limits of docs/accuracy.md, so the printed errors are fractions of those.
The modules gamma_quantile.py and count_quantiles.py define the variables.
"""

import textwrap
from pathlib import Path

import mpmath as mp
import numpy as np
from scipy import special

mp.mp.dps = 40
OUTPUT = Path(__file__).parent.parent / "jaxsample" / "numerics" / "quantile_coefficients.py"
TOLERANCE = {32: 2e-5, 64: 1e-11}
CONSTANTS = {
    "MAX_DEVIATE": {32: 7.0, 64: 9.3},
    "GAMMA_SPLIT": {32: 5.0, 64: 8.0},
    "GAMMA_MAX_EXPONENTIAL": {32: 29.0, 64: 47.5},
    "GAMMA_SHIFT": {32: 5.0, 64: 7.0},
    "SUMMED_COUNTS": 10,
    "POISSON_SHIFT": 1.6,
}


def make_grid(first_count, second_count):
    """Pairs of Chebyshev nodes in (-1, 1)."""
    return [
        x.ravel() for x in np.meshgrid(*map(np.polynomial.chebyshev.chebpts1, (first_count, second_count)))
    ]


def list_powers(first_degree, second_degree):
    """The exponents in a triangle."""
    return [
        (i, j)
        for i in range(first_degree + 1)
        for j in range(second_degree + 1)
        if i / (first_degree + 1) + j / (second_degree + 1) < 1
    ]


def fit_tables(target, tolerance, *blocks):
    """Fit a sum of blocks, each (factor, x, y, powers). Return the largest error, and a table for each."""
    columns = [factor * x**i * y**j for factor, x, y, powers in blocks for i, j in powers]
    design, target = np.stack(columns, axis=1) / tolerance[:, None], target / tolerance
    norms, weights = np.linalg.norm(design, axis=0), np.ones(len(target))
    for _ in range(6):
        matrix, solution = design / norms * weights[:, None], 0
        for _ in range(2):  # iterative refinement, for the float64 tables
            residual = (target - design @ (solution / norms)) * weights
            solution += np.linalg.lstsq(matrix, residual, rcond=1e-14)[0]
        errors = abs(design @ (solution / norms) - target)
        weights *= np.sqrt(errors / errors.max() + 0.05)
    values, tables = iter(solution / norms), []
    for *_, powers in blocks:
        terms = {power: next(values) for power in powers}
        lengths = [1 + max(j for i, j in powers if i == row) for row in range(powers[-1][0] + 1)]
        tables.append([[terms.get((i, j), 0.0) for j in range(length)] for i, length in enumerate(lengths)])
    return errors.max(), tables


@np.vectorize
def solve_gamma(shape, log_lower):
    """Return log(x / shape) at the quantile x, and its smaller tail over its density in log x."""
    lower, upper = mp.exp(log_lower), -mp.expm1(log_lower)
    invert = special.gammaincinv if lower < upper else special.gammainccinv
    x = mp.mpf(invert(shape, float(min(lower, upper))))
    for _ in range(2):
        density = mp.exp(shape * mp.log(x) - x - mp.loggamma(shape))
        x -= x * (mp.gammainc(shape, 0, x, regularized=True) - lower) / density
    return float(mp.log(x / shape)), float(min(lower, upper) / density)


def fit_small_gamma(bits, degrees):
    """The gamma's quantile over the exponential's."""
    first, second = make_grid(2 * degrees[0] + 8, 2 * degrees[1] + 8)
    limit, shift = CONSTANTS["GAMMA_MAX_EXPONENTIAL"][bits], CONSTANTS["GAMMA_SHIFT"][bits]
    fraction, shape_fraction = (first + 1) / 2 * limit / (limit + shift), (second + 1) / 4
    shape = CONSTANTS["GAMMA_SPLIT"][bits] * shape_fraction / (1 - shape_fraction)
    exponential = shift * fraction / (1 - fraction)
    log_lower = [a * mp.log(-mp.expm1(-x)) for a, x in zip(shape, exponential, strict=True)]
    log_ratio, scale = solve_gamma(shape, log_lower)
    x = shape * np.exp(log_ratio)
    # The cap keeps the derivative in a tiny shape accurate.
    tolerance = TOLERANCE[bits] * np.minimum(scale, 1) + 2.0 ** (-21 if bits == 32 else -50)
    return fit_tables(x / exponential, tolerance * x / exponential, (1, first, second, list_powers(*degrees)))


def fit_large_gamma(bits, degrees, cdf_degrees):
    """log(x / shape) in terms of z / sqrt(shape), and the reverse."""
    first, second = make_grid(2 * degrees[0] + 8, 6 * degrees[1] + 8)
    z, split = first * CONSTANTS["MAX_DEVIATE"][bits], CONSTANTS["GAMMA_SPLIT"][bits]
    shape = np.minimum(split / ((second + 1) / 2) ** 2, 3e4)
    log_ratio, scale = solve_gamma(shape, [mp.log(mp.ncdf(x)) for x in z])
    deviation, z_scale = z / np.sqrt(shape), special.erfcx(abs(z) / np.sqrt(2)) * np.sqrt(np.pi / 2 / shape)

    def fit_map(source, target, scale, degrees):
        # The first two terms are exact as the shape grows.
        powers = [power for power in list_powers(*degrees) if power not in ((0, 0), (1, 0))]
        error, (table,) = fit_tables(target - source, TOLERANCE[bits] * scale, (1, source, 1 / shape, powers))
        table[1][0] = 1.0
        return error, table

    error, quantile_table = fit_map(deviation, log_ratio, scale, degrees)
    cdf_error, cdf_table = fit_map(log_ratio, deviation, z_scale, cdf_degrees)
    return max(error, cdf_error), [quantile_table, cdf_table]


def fit_poisson():
    first, second = make_grid(100, 60)
    z, boundary = (
        first * CONSTANTS["MAX_DEVIATE"][32],
        (CONSTANTS["SUMMED_COUNTS"] - 0.5) / ((second + 1) / 2) ** 2,
    )
    z, boundary = z[boundary < 1e5], boundary[boundary < 1e5]
    tail = special.ndtr(-abs(z))
    rate = np.where(z < 0, special.gammainccinv(boundary, tail), special.gammaincinv(boundary, tail))
    shift, deviation = CONSTANTS["POISSON_SHIFT"], z / np.sqrt(rate)
    variable, inverse = np.log(deviation + shift) - 1, 1 / (rate * (deviation + shift))
    return fit_tables(
        boundary - rate,
        TOLERANCE[32] * np.sqrt(rate),
        (z * np.sqrt(rate), variable, 0, list_powers(8, 0)),
        (1, variable, inverse, list_powers(6, 2)),
    )


@np.vectorize
def compute_binomial_shift(fraction, tilt):
    """log(r / (2 sinh(tilt / 2))) / tilt, where r**2 / 2 is the relative entropy over p (1 - p)."""
    fraction, tilt = mp.mpf(fraction), mp.mpf(tilt)
    probability = fraction / (fraction + (1 - fraction) * mp.exp(tilt))
    entropy = tilt * fraction + mp.log1p(fraction * mp.expm1(-tilt))
    root = mp.sqrt(2 * entropy / (probability * (1 - probability)))
    return float(mp.log(root / abs(2 * mp.sinh(tilt / 2))) / tilt)


def list_odd_powers(*degrees):
    """Mirroring a binomial negates both variables and the result."""
    return [(i, j) for i, j in list_powers(*degrees) if (i + j) % 2]


def fit_binomial_correction(*degrees):
    """What remains of the boundary after the shift, times its two shapes over their sum."""
    rng, count = np.random.default_rng(0), 20_000
    shapes = CONSTANTS["SUMMED_COUNTS"] - 1.5 + 10 ** rng.uniform(0, rng.choice([1, 3.5], (2, count)))
    z = CONSTANTS["MAX_DEVIATE"][32] * np.cos(np.pi * rng.random(count))
    total, tail = shapes.sum(axis=0), special.ndtr(-abs(z))
    probability = np.where(z < 0, special.betainccinv(*shapes, tail), special.betaincinv(*shapes, tail))
    low, high = np.full(count, -12.0), np.full(count, 12.0)
    for _ in range(60):
        tilt = (low + high) / 2
        fraction = special.expit(special.logit(probability) + tilt)
        entropy = tilt * fraction - np.log1p(probability * np.expm1(tilt))
        is_below = np.sign(tilt) * 2 * total * entropy < np.sign(z) * z * z
        low, high = np.where(is_below, tilt, low), np.where(is_below, high, tilt)
    shift, variance = compute_binomial_shift(fraction, tilt), total * probability * (1 - probability)
    remainder, inverse = shapes[0] - total * fraction - shift, 1 / (total * fraction * (1 - fraction))
    tolerance = TOLERANCE[32] * np.sqrt(np.maximum(variance, 1)) / np.maximum(abs(tilt), 1)
    remainder, tolerance, inverse, tilt, shift = (
        x[abs(tilt) > 1e-3] for x in (remainder, tolerance, inverse, tilt, shift)
    )
    blocks = [(inverse ** (order + 1), tilt, shift, list_odd_powers(*x)) for order, x in enumerate(degrees)]
    return fit_tables(remainder, tolerance, *blocks)


def format_table(table, digits):
    rows = (
        "(" + "".join(f"{float(f'{term:.{digits}g}')!r}, " for term in row).rstrip() + ")," for row in table
    )
    lines = (textwrap.fill(row, 110, initial_indent=" " * 4, subsequent_indent=" " * 5) for row in rows)
    return "(\n" + "\n".join(lines) + "\n)"


def main():
    fits = {
        ("SMALL_GAMMA_32",): fit_small_gamma(32, (13, 10)),
        ("SMALL_GAMMA_64",): fit_small_gamma(64, (32, 24)),
        ("LARGE_GAMMA_32", "LARGE_GAMMA_CDF_32"): fit_large_gamma(32, (17, 3), (12, 3)),
        ("LARGE_GAMMA_64", "LARGE_GAMMA_CDF_64"): fit_large_gamma(64, (36, 7), (26, 7)),
        ("POISSON_SLOPE", "POISSON_OFFSET"): fit_poisson(),
        ("BINOMIAL_FIRST_ORDER", "BINOMIAL_SECOND_ORDER"): fit_binomial_correction((9, 7), (7, 5)),
    }
    parts = [
        '"""Polynomials whose entry [i][j] multiplies x**i * y**j. Written by scripts/fit_quantiles.py."""',
        "\n".join(f"{name} = {value}" for name, value in CONSTANTS.items()),
        "# fmt: off",
    ]
    for names, (error, tables) in fits.items():
        comment = f"# The error of the fit is {error:.2g} of the limit."
        formatted = [
            f"{name} = {format_table(table, 17 if name.endswith('64') else 10)}"
            for name, table in zip(names, tables, strict=True)
        ]
        parts.append("\n".join([comment, *formatted]))
    OUTPUT.write_text("\n\n".join(parts) + "\n")


if __name__ == "__main__":
    main()
