"""Describe the hardware and the libraries behind a set of figures."""

import contextlib
import os
import platform
from importlib import metadata

from bench import runner, worker

_LIBRARIES = (
    *("numpy", "numba", "ml_dtypes", "torch", "jax", "polars", "pandas", "numkong", "bottleneck", "numbagg"),
    *("scipy", "opencv-python-headless", "onnxruntime", "dask"),
)


def describe() -> dict[str, str]:
    from llvmlite import binding

    versions = [f"Python {platform.python_version()}"]
    for library in _LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions.append(f"{library} {metadata.version(library)}")
    with runner.new_process() as process:
        target = process.submit(worker.chosen_target).result()
    return {
        "hardware": f"{binding.get_host_cpu_name()}, {os.cpu_count()} CPUs, {platform.system()} {platform.machine()}",
        "target": target,
        "versions": ", ".join(versions),
    }
