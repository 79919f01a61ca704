"""Which targets the CPU that runs this process can execute."""

from functools import cache

from llvmlite import binding

from kernels.jit.cpython import NUMPY_CPU_FEATURES
from kernels.targets import TARGETS, Target

ARCHITECTURE = binding.get_process_triple().split("-")[0].replace("arm64", "aarch64")


@cache
def features() -> frozenset[str]:
    """The CPU's features, in LLVM's spelling."""
    if ARCHITECTURE == "aarch64":  # LLVM's list leaves out half precision there
        return frozenset({"neon", "fullfp16"} if NUMPY_CPU_FEATURES["ASIMDHP"] else {"neon"})
    if ARCHITECTURE == "x86_64":
        return frozenset(name for name, present in binding.get_host_cpu_features().items() if present)
    return frozenset()


def lacks(target: Target) -> list[str]:
    """What `target` needs and this CPU does not have."""
    if target.architecture not in (None, ARCHITECTURE):
        return [str(target.architecture)]
    return [feature for feature in target.features if feature not in features()]


def runnable() -> list[Target]:
    """The targets that this CPU can run, best first."""
    return [target for target in TARGETS.values() if not lacks(target)]


def runnable_target(name: object, argument: str = "target") -> Target:
    """The target called `name`, or a ValueError that lists the valid ones."""
    known = TARGETS.get(name) if isinstance(name, str) else None
    if known is None or lacks(known):
        reason = f"needs {', '.join(lacks(known))}" if known else "is unknown"
        raise ValueError(f"{argument}={name!r} {reason}; this CPU can run {', '.join(map(repr, runnable()))}")
    return known
