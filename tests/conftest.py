import os

import jax
import pytest
from hypothesis import settings

# Workers share a GPU, of which each would otherwise take three quarters.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_report_header():
    return f"JAX {jax.__version__} on {jax.devices()[0].device_kind}"


@pytest.fixture
def key():
    return jax.random.key(0)


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    with jax.enable_x64(request.param == "float64"):
        yield request.param


@pytest.fixture
def compilations():
    """A list that grows by one for each program that XLA compiles."""
    events = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


_compiling_seconds = []


@jax.monitoring.register_event_duration_secs_listener
def _note_compilation(event, duration, **details):
    if event.endswith("backend_compile_duration"):
        _compiling_seconds.append(duration)


@pytest.fixture(autouse=True)
def _bounded_compiled_code():
    """A process that keeps half an hour's compiled code runs out of room, and XLA aborts it."""
    if sum(_compiling_seconds) > 600:
        jax.clear_caches()
        _compiling_seconds.clear()
