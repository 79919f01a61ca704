"""Sequentially consistent operations on an int64 that threads share."""

from llvmlite import ir

from kernels.elements import INT64, MASK
from kernels.vector.context import builder, call_symbol, llvm_type, unit
from kernels.vector.memory import Pointer
from kernels.vector.values import Operand, Value, as_value


def read(word: Pointer) -> Value:
    """The word's value now."""
    return Value(builder().load_atomic(word.ir, "seq_cst", 8, typ=llvm_type(INT64)), INT64)


def update(operation: str, word: Pointer, operand: Operand) -> Value:
    """Apply "add", "or" or "xchg" to the word, and give its old value."""
    return Value(builder().atomic_rmw(operation, word.ir, as_value(operand).ir, "seq_cst"), INT64)


def replace(word: Pointer, expected: Operand, new: Operand) -> Value:
    """Set the word to `new` if it holds `expected`, and say whether it did."""
    outcome = builder().cmpxchg(word.ir, as_value(expected).ir, as_value(new).ir, "seq_cst", "seq_cst")
    return Value(builder().extract_value(outcome, 1), MASK)


def pause() -> None:
    """Idle for some tens of cycles while polling."""
    if unit().architecture == "x86_64":
        call_symbol("llvm.x86.sse2.pause", ir.VoidType(), [])
    elif unit().architecture == "aarch64":
        call_symbol("llvm.aarch64.isb", ir.VoidType(), [ir.IntType(32)(15)])
