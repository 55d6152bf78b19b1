import gc
import os

import jax
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")
# Tests compile far more than they run, and LLVM's optimisations change no buffer.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
os.environ["JAX_PLATFORMS"] = "cpu"  # Also beside a card, which `python -m train card` checks.
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
jax.devices()  # It starts now, so that no test can choose another number for those after it.
gc.set_threshold(50_000)  # Tracing makes many short-lived objects.


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests, and the commands that they start, never touch the user's cache. Workers share one."""
    folder = tmp_path_factory.getbasetemp()
    shared = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    os.environ["SNUGFIT_CACHE"] = str(shared / "cache")


@pytest.fixture(autouse=True)
def short_collections():
    """The planner collects garbage after each compilation. Earlier tests' objects slow that."""
    gc.freeze()
