"""Functions, variables, loops and branches."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic

from llvmlite import ir

from kernels.elements import INT64, Element
from kernels.vector.context import POINTER, builder, call_symbol, llvm_type, unit
from kernels.vector.values import Operand, Tree, Value, as_value, each, unify

_AS_WRITTEN: dict[str, int | None] = {"unroll.disable": None, "isvectorized": 1}


@contextmanager
def function(name: str, parameters: int, *, exported: bool = True, inlined: bool = False) -> Iterator[list[Value]]:
    """Emit a function of int64 `parameters` that returns an int64: 0, unless it reaches a `give`."""
    current, word = unit(), llvm_type(INT64)
    emitted = ir.Function(current.module, ir.FunctionType(word, [word] * parameters), name)
    emitted.linkage = "" if exported else "internal"
    # Inlined into a caller, the code would take the caller's instruction set. llvmlite's own `add` refuses strings.
    set.update(emitted.attributes, ["nounwind", *current.attributes(), *([] if inlined else ["noinline"])])
    outer, entry, body = current.builder, emitted.append_basic_block(), emitted.append_basic_block()
    ir.IRBuilder(entry).branch(body)
    current.builder = ir.IRBuilder(body)
    yield [Value(argument, INT64) for argument in emitted.args]
    current.builder.ret(word(0))
    current.builder = outer


def give(result: Operand) -> None:
    """Return from the function."""
    builder().ret(as_value(result).ir)
    builder().position_at_end(builder().append_basic_block())


def call(callee: str | Value, *arguments: Operand, returns: Element = INT64) -> Value:
    """Call a C function, or an emitted one, by name or address. Pointers travel as int64."""
    operands = [as_value(argument).ir for argument in arguments]
    if isinstance(callee, str):
        return Value(call_symbol(callee, llvm_type(returns), operands), returns)
    signature = ir.FunctionType(llvm_type(returns), [operand.type for operand in operands])
    return Value(builder().call(builder().inttoptr(callee.ir, signature.as_pointer()), operands), returns)


def address_of(name: str) -> Value:
    """The address of a function that has been emitted."""
    return Value(builder().ptrtoint(unit().module.globals[name], llvm_type(INT64)), INT64)


def reserve(type_: ir.Type, alignment: int | None = None) -> ir.Value:
    """Stack space that lasts for the whole function."""
    with builder().goto_entry_block():
        slot = builder().alloca(type_)
    slot.align = alignment
    slot.type = POINTER
    return slot


class Var(Generic[Tree]):
    """A variable that outlives loops and branches. It holds a Value or tuples of them, shaped like `initial`."""

    def __init__(self, initial: Tree) -> None:
        self._like = each(as_value, initial)
        self._slots = each(lambda value: reserve(value.ir.type), self._like)
        self.value = self._like

    @property
    def value(self) -> Any:
        """Read or assign the variable."""
        return each(lambda slot, like: like.holding(builder().load(slot, typ=like.ir.type)), self._slots, self._like)

    @value.setter
    def value(self, new: Any) -> None:
        def store(slot: ir.Value, like: Value, operand: Operand) -> None:
            builder().store(unify(like, operand)[1].spread(like.lanes).ir, slot)

        each(store, self._slots, self._like, new)


@contextmanager
def when(condition: Value, *, likely: bool | None = None) -> Iterator[None]:
    """Run the block only if the scalar `condition` holds."""
    with builder().if_then(condition.ir, likely):
        yield


def either(condition: Value, likely: bool | None = None) -> Iterator[bool]:
    """Emit both arms of a branch from one body: `for holds in either(c)` gives True, then False."""
    with builder().if_else(condition.ir, likely) as arms:
        for holds, arm in zip((True, False), arms, strict=True):
            with arm:
                yield holds


@contextmanager
def repeat(hints: dict[str, int | None] | None = None) -> Iterator[Callable[[Value], None]]:
    """Loop over the block until `leave_if(condition)`, which this yields, finds its condition true.

    Kernels say how they are unrolled and vectorised, so LLVM is told to do neither unless `hints` say otherwise.
    """
    emit = builder()
    top, done = emit.append_basic_block(), emit.append_basic_block()
    emit.branch(top)
    emit.position_at_end(top)

    def leave_if(condition: Value) -> None:
        onward = emit.append_basic_block()
        emit.cbranch(condition.ir, done, onward)
        emit.position_at_end(onward)

    yield leave_if
    emit.branch(top).set_metadata("llvm.loop", _loop_metadata(_AS_WRITTEN if hints is None else hints))
    emit.position_at_end(done)


def _loop_metadata(hints: dict[str, int | None]) -> ir.MDValue:
    module = unit().module
    nodes = [
        module.add_metadata([f"llvm.loop.{name}", *([] if number is None else [ir.IntType(32)(number)])])
        for name, number in hints.items()
    ]
    node = ir.MDValue(module, nodes, name=str(len(module.metadata)))
    node.operands = (node, *nodes)  # a loop's node starts with itself
    return node


def loop(
    start: Operand, stop: Operand, step: Operand = 1, hints: dict[str, int | None] | None = None
) -> Iterator[Value]:
    """A run-time `range` for a `for` statement, whose body is emitted once. A negative int `step` counts down."""
    counter = Var(as_value(start))
    with repeat(hints) as leave_if:
        index = counter.value
        leave_if(index <= stop if isinstance(step, int) and step < 0 else index >= stop)
        yield index
        counter.value = index.holding(builder().add(index.ir, as_value(step).ir, flags=["nsw"]))


def vectors(count: Value, lanes: int) -> Iterator[tuple[Value, Value | None]]:
    """Cover `count` elements: (start, None) for each whole vector, then (start, lanes left) for a partial one.

    The body is emitted twice, which is how every tail shares its code with the loop before it.
    """
    whole = count - (count.view(INT64.unsigned) % lanes).view(INT64)
    for start in loop(0, whole, lanes):
        yield start, None
    if lanes > 1:
        with when(whole < count):
            yield whole, count - whole
