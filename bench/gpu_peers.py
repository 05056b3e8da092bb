"""The main jobs in PyTorch and CuPy, if they are installed beside a GPU. Each call waits for its result."""

import math
from importlib import import_module
from importlib.util import find_spec

import jax

from bench.harness import plain
from bench.peers import LOG_BOUND, LOG_GAMMA_10

torch, cupy = (
    import_module(name) if jax.default_backend() == "gpu" and find_spec(name) else None
    for name in ("torch", "cupy")
)
ROOT_2 = math.sqrt(2)


def _in_torch(function, *arguments, compiled=True):
    """Compiled for these shapes alone, unless the work is one library kernel after another."""
    if not torch:
        return {}
    torch.compiler.reset()
    run = torch.compile(function, dynamic=False) if compiled else function
    tensors = [torch.as_tensor(x, dtype=torch.float32, device="cuda") for x in arguments]
    return {"PyTorch": plain(lambda: (run(*tensors), torch.cuda.synchronize()))}


def truncated_normal(size, low, high):
    """The formula of `torch.nn.init.trunc_normal_`, fused. Like jax.random's, it is wrong in the tails."""

    def in_torch(low, high):
        first, last = torch.erf(low / ROOT_2), torch.erf(high / ROOT_2)
        level = first + (last - first) * torch.rand(size, device="cuda")
        return torch.clamp(ROOT_2 * torch.erfinv(level), low, high)

    found = _in_torch(in_torch, low, high)
    if cupy:
        kernel = cupy.ElementwiseKernel(
            "float32 u, float32 low, float32 high",
            "float32 x",
            "float a = erff(low * 0.70710678f), b = erff(high * 0.70710678f);"
            "x = fminf(fmaxf(1.41421356f * erfinvf(a + (b - a) * u), low), high);",
        )
        bounds = [cupy.asarray(bound, "float32") for bound in (low, high)]
        found["CuPy"] = plain(
            lambda: (kernel(cupy.random.random(size, "float32"), *bounds), cupy.cuda.Device().synchronize())
        )
    return found


def _weighted_cauchy(size, loc, scale):
    z = torch.tan(math.pi * (torch.rand(size, device="cuda") - 0.5))
    x = loc + scale * z
    log_ratio = 9 * torch.log(x) - x - LOG_GAMMA_10 + torch.log(math.pi * scale * (1 + z * z))
    return x, torch.where(x > 0, log_ratio, -math.inf)


def rejection(size, loc, scale):
    """One oversampled round, which is told the acceptance rate and may come up short."""
    count = int(2.3 * size + 10 * math.sqrt(size))

    def run(loc, scale):
        x, log_ratio = _weighted_cauchy(count, loc, scale)
        return x[torch.rand(count, device="cuda") < torch.exp(log_ratio - LOG_BOUND)][:size]

    return _in_torch(run, loc, scale)


def importance_estimate(size, loc, scale):
    def run(loc, scale):
        x, log_ratio = _weighted_cauchy(size, loc, scale)
        weights = torch.exp(log_ratio - log_ratio.max())
        total = weights.sum()
        mean = (weights * x).sum() / total
        return mean, ((weights * (x - mean)) ** 2).sum().sqrt() / total

    return _in_torch(run, loc, scale)


def resampling(log_weights, method):
    """With sums in float64, without which they are wrong at these sizes."""
    size = len(log_weights)

    def run(log_weights):
        ends = torch.exp(log_weights - log_weights.max()).cumsum(0, dtype=torch.float64)
        points = torch.rand(1 if method == "systematic" else size, dtype=torch.float64, device="cuda")
        if method != "multinomial":
            points = (points + torch.arange(size, device="cuda")) / size
        return torch.searchsorted(ends, points * ends[-1], out_int32=True)

    return {} if method == "residual" else _in_torch(run, log_weights, compiled=False)


def sample_family(name, parameters):
    """Untruncated samples with parameters for each, from the libraries that have the family."""
    in_torch = {
        "Gamma": lambda a: torch.distributions.Gamma(a, 1.0, validate_args=False).sample(),
        "Beta": lambda a, b: torch.distributions.Beta(a, b, validate_args=False).sample(),
        "StudentT": lambda df: torch.distributions.StudentT(df, validate_args=False).sample(),
        "Poisson": lambda rate: torch.poisson(rate),
        "Binomial": lambda count, probs: torch.binomial(count, probs),
    }
    contenders = _in_torch(in_torch[name], *parameters, compiled=False) if name in in_torch else {}
    in_cupy = {"Gamma": "standard_gamma", "Beta": "beta", "Poisson": "poisson", "Binomial": "binomial"}
    if cupy and name in in_cupy:
        sample, arrays = getattr(cupy.random, in_cupy[name]), list(map(cupy.asarray, parameters))
        contenders["CuPy"] = plain(
            lambda: (sample(*arrays, size=arrays[0].shape), cupy.cuda.Device().synchronize())
        )
    return contenders


def sample_rows(logits):
    return _in_torch(lambda logits: torch.multinomial(logits.softmax(-1), 1), logits, compiled=False)
