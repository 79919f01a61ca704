"""Adding calls to users' functions while Numba compiles them."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding
from numba.core import ir as numba_ir
from numba.core.rewrites import Rewrite, register_rewrite

# What users' functions know of this process. They reach it by name, since their cache files must hold no address.
PROCESS_SYMBOL = "simd_reduce_process"
process = (ctypes.c_int64 * 2)(0, id(np.ndarray))  # first, a count of the refusals on Numba's worker threads
binding.add_symbol(PROCESS_SYMBOL, ctypes.addressof(process))


def guard_functions(guards_for: Callable[[Callable[..., Any]], Any]) -> None:
    """Have Numba add calls to each function that it compiles from now on, unless `guards_for` it is None.

    The function then starts with `guards.check(name)(argument)` for each argument. If it may have parallel loops, it
    goes on with `mark = guards.enter()`, and calls `guards.leave(mark)` before it returns.
    """

    @register_rewrite("before-inference")
    class Guarded(Rewrite):
        def __init__(self, state: Any) -> None:
            self.guards, self.state = guards_for(state.func_ir.func_id.func), state

        def match(self, function: Any, block: Any, *_: Any) -> bool:
            self.blocks, self.block = function.blocks, block
            return self.guards is not None

        def apply(self) -> Any:
            guards, self.guards, first = self.guards, None, self.blocks[min(self.blocks)]

            def call(block: Any, place: int, callee: Any, *arguments: Any) -> Any:
                named, result = (block.scope.redefine("$guard", block.loc) for _ in range(2))
                block.body[place:place] = [
                    numba_ir.Assign(numba_ir.Global("guard", callee, block.loc), named, block.loc),
                    numba_ir.Assign(numba_ir.Expr.call(named, arguments, (), block.loc), result, block.loc),
                ]
                return result

            given = [each for each in first.find_insts(numba_ir.Assign) if isinstance(each.value, numba_ir.Arg)]
            for each in given:
                call(first, first.body.index(each) + 1, guards.check(each.value.name), each.target)
            if self.state.flags.auto_parallel.enabled:
                mark = call(first, first.body.index(given[-1]) + 1 if given else 0, guards.enter)
                for block in self.blocks.values():
                    if isinstance(block.terminator, numba_ir.Return):
                        call(block, -1, guards.leave, mark)
            self.state.typingctx.refresh()  # for intrinsics that were made just now
            return self.block
