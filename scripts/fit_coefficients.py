"""Derive jaxsample/numerics/coefficients.py from mpmath: python scripts/fit_coefficients.py

Each function is fitted for least maximum relative error by Lawson's iteration (reweighted least
squares), with Loeb's linearisation where there is a denominator.
"""

from pathlib import Path

import mpmath as mp

mp.mp.dps = 80
OUTPUT = Path(__file__).parent.parent / "jaxsample" / "numerics" / "coefficients.py"


def mills_ratio(z):
    return mp.sqrt(mp.pi / 2) * mp.exp(z * z / 2) * mp.erfc(z / mp.sqrt(2))


def fraction_remainder(z):
    """k, where the Mills ratio is 1 / (z + 1 / (z + k))."""
    return 1 / (1 / mills_ratio(z) - z) - z


def normal_quantile(x):
    """z / depth, where depth = -log P(|Z| > z) and x = sqrt(1 + depth) - 1."""
    depth = x * (x + 2)
    z = mp.findroot(lambda z: mp.log(2 * mp.ncdf(-z)) + depth, mp.sqrt(2 * depth))
    return z / depth


def cauchy_quantile(x):
    return mp.tan(mp.pi * mp.sqrt(x) / 2) * (1 - x) / mp.sqrt(x)


def arctan_ratio(x):
    return mp.atan(mp.sqrt(x)) / mp.sqrt(x)


def sine_ratio(x):
    return mp.sin(mp.pi * mp.sqrt(x) / 2) / mp.sqrt(x)


def exprel(x):
    return mp.expm1(x) / x


def log1p_ratio(x):
    return mp.log1p(x) / x


# name: (function, its exact value at 0, {bits: (start, end, numerator degree, denominator degree)})
FITS = {
    "FRACTION_REMAINDER": (
        fraction_remainder,
        mp.sqrt(mp.pi / 2),
        {32: (-0.1, 100, 4, 5), 64: (-0.002, 300, 10, 11)},
    ),
    "NORMAL_QUANTILE": (normal_quantile, mp.sqrt(mp.pi / 2), {32: (0, 10.5, 4, 5), 64: (0, 34, 12, 13)}),
    "CAUCHY_QUANTILE": (cauchy_quantile, mp.pi / 2, {32: (0, 1, 4, 0), 64: (0, 1, 10, 0)}),
    "ARCTAN_RATIO": (arctan_ratio, 1, {32: (0, 1, 9, 0), 64: (0, 1, 20, 0)}),
    "SINE_RATIO": (sine_ratio, mp.pi / 2, {32: (0, 1, 4, 0), 64: (0, 1, 8, 0)}),
    "EXPREL": (exprel, 1, {32: (-0.35, 0.35, 5, 0)}),
    "LOG1P_RATIO": (log1p_ratio, 1, {32: (-0.2929, 0.4143, 8, 0)}),
}


def fit(function, at_zero, start, end, top, bottom):
    """Return the largest relative error, and both polynomials from their constant terms up."""
    count = 6 * (top + bottom)
    # Rational fits span a long range whose detail lies near 0.
    grading = 2 if bottom else 1
    fractions = [mp.sin(mp.pi * (i + 0.5) / (2 * count)) ** (2 * grading) for i in range(count)]
    nodes = [start + (end - start) * fraction for fraction in fractions]
    values = [function(x) for x in nodes]
    emphasis, divisors, best = [mp.mpf(1)] * count, [mp.mpf(1)] * count, (mp.inf,)
    for iteration in range(24):
        rows, targets = [], []
        for x, y, weight, divisor in zip(nodes, values, emphasis, divisors, strict=True):
            scale = mp.sqrt(weight) / (y * divisor)
            powers = [scale * x**k for k in range(1, max(top, bottom) + 1)]
            rows.append(powers[:top] + [-y * power for power in powers[:bottom]])
            targets.append(scale * (y - at_zero))
        design = mp.matrix(rows)
        solution = list(mp.lu_solve(design.T * design, design.T * mp.matrix(targets)))
        numerator, denominator = [at_zero, *solution[:top]], [1, *solution[top:]]
        divisors = [mp.polyval(denominator[::-1], x) for x in nodes]
        errors = [
            abs(mp.polyval(numerator[::-1], x) / (divisor * y) - 1)
            for x, y, divisor in zip(nodes, values, divisors, strict=True)
        ]
        best = min(best, (max(errors), numerator, denominator), key=lambda found: found[0])
        if iteration > 3:
            emphasis = [w * error / max(errors) for w, error in zip(emphasis, errors, strict=True)]
    return best


def table(name, rows):
    lines = [f"{name} = {{"]
    for bits, (error, coefficients) in rows.items():
        digits = 9 if bits == 32 else 17
        lines.append(f"    {bits}: (  # relative error of the fit: {float(error):.1e}")
        lines += [f"        {float(f'{float(c):.{digits}g}')!r}," for c in coefficients]
        lines.append("    ),")
    return "\n".join([*lines, "}"])


def main():
    parts = [
        '"""Polynomials by float width, constant term first. Written by scripts/fit_coefficients.py."""',
    ]
    for name, (function, at_zero, sizes) in FITS.items():
        found = {bits: fit(function, at_zero, *size) for bits, size in sizes.items()}
        parts.append(table(name, {bits: (f[0], f[1]) for bits, f in found.items()}))
        if sizes[32][3]:
            parts.append(table(f"{name}_DIVISOR", {bits: (f[0], f[2]) for bits, f in found.items()}))
    OUTPUT.write_text("\n\n".join(parts) + "\n")


if __name__ == "__main__":
    main()
