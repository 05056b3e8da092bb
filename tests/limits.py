"""The limits of docs/accuracy.md."""

import numpy as np

LIMITS = {
    "float32": {"quantile": 2e-5, "value": 2e-4, "gradient": 1e-3},
    "float64": {"quantile": 1e-11, "value": 1e-10, "gradient": 1e-7},
}


def gradient_error(got, right):
    right = np.array(right, float)
    size = np.abs(right)
    group = np.where(np.arange(len(size)) >= len(size) - 2, size[-2:].max(), size[:-2].max())
    return np.max(np.abs(got - right) / (group + 0.01 * size.max() + 1e-300))


def value_error(got, right, dtype):
    """Over its limit."""
    return 0 if got == right else abs(got - right) / (LIMITS[dtype]["value"] * max(1, abs(right)))
