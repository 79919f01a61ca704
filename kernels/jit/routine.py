"""A kernel's life: an emitter and its compile-time options become a function that runs numbered tasks."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache

from kernels.elements import FLOAT64, INT64, Element
from kernels.jit import backend, entry
from kernels.targets import Target
from kernels.vector import Pointer, Value
from kernels.vector.flow import function


class Task:
    """What a routine is given at run time. Each of the methods reads the next argument."""

    def __init__(self, arguments: Pointer, index: Value, worker: Value) -> None:
        self.index = index
        self.worker = worker  # below the thread count, and not shared by two tasks at once: it picks scratch memory
        self._arguments = arguments
        self._read = 0

    def integer(self) -> Value:
        """An int."""
        self._read += 1
        return self._arguments[self._read - 1]

    def integers(self, count: int) -> list[Value]:
        """Several ints."""
        return [self.integer() for _ in range(count)]

    def real(self) -> Value:
        """A float."""
        return self.integer().view(FLOAT64)

    def remaining(self) -> Pointer:
        """The rest of the arguments, however many, as int64."""
        return self._arguments + self._read

    def pointer(self, type_: Element = INT64) -> Pointer:
        """An array's first element."""
        return Pointer.at(self.integer(), type_)


@dataclass(frozen=True)
class Routine:
    """The code that `emitter(task, *options)` emits for `target`. It is compiled, or read from disk, on first use.

    The `repr` of the options names the code in the cache, so it must spell out all that the emitter reads from them.
    The emitter may `give` a status of flag bits; those of all tasks are or-ed together.
    """

    emitter: Callable[..., None]
    target: Target
    options: tuple[Hashable, ...] = ()

    def _emit(self, name: str) -> None:
        with function(name, 3) as (arguments, index, worker):
            self.emitter(Task(Pointer.at(arguments, INT64), index, worker), *self.options)

    def load(self) -> tuple[backend.Library, str]:
        """The Numba library, and in it the symbol of `int64 routine(address of the int64 arguments, task, worker)`."""
        module = self.emitter.__module__
        return backend.load(self._emit, self.target, module, repr((module, self.emitter.__qualname__, self.options)))

    @cache  # noqa: B019 (like its code, a routine lasts as long as the process)
    def address(self) -> int:
        """Where the code is in this process."""
        return _address(self)

    def launcher(self, work_bytes: int = 1 << 40) -> Callable[..., int]:
        """`launch(threads, first_task, stop_task, *arguments) -> status`. Nothing is checked."""
        return entry.launcher(self.address(), work_bytes)

    def assembly(self) -> str:
        """The assembly, even for a target that this CPU cannot run."""
        return backend.assembly(self._emit, self.emitter.__name__, self.target)


@cache
def _address(routine: Routine) -> int:
    return backend.address(*routine.load())
