import signal

import hypothesis
import pytest

import dispatch
from kernels.jit import host
from kernels.targets import TARGETS

# No deadline, because an example's first run compiles its kernel.
hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(hypothesis.HealthCheck)
)
hypothesis.settings.load_profile("seeded")

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs start out ignoring Ctrl-C


@pytest.fixture(params=list(TARGETS))
def target(request):
    """Run the test once on each target."""
    if missing := host.lacks(TARGETS[request.param]):
        pytest.skip(f"{request.param} needs {', '.join(missing)}")
    with dispatch.use(request.param):
        yield request.param
