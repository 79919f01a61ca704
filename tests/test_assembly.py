"""What the compiler made of the kernels. Every target's assembly can be read on any CPU."""

import re

import numpy as np
import pytest

from kernels import registry
from kernels.elements import ELEMENTS, FLOAT32
from kernels.elementwise import Operands, elementwise
from kernels.jit import host
from kernels.jit.functions import UserFunction
from kernels.jit.routine import Routine
from kernels.operators import Custom, reducer_for
from kernels.reduce.choice import main_routine, whole_routine
from kernels.reduce.source import Source
from kernels.reduce.totals import Outcome
from kernels.targets import TARGETS
from kernels.vector import Access
from tests.reference import OPS
from tests.support import NARROW

X86_REGISTERS = {128: "xmm", 256: "ymm", 512: "zmm"}
every_target = pytest.mark.parametrize("name", TARGETS)


def is_x86(name):
    return (TARGETS[name].architecture or host.ARCHITECTURE) == "x86_64"


def loops(assembly):
    """The (mnemonic, operands) of each loop whose body has no branch."""
    for label, block in re.findall(r"^(\.?LBB\w+):.*\n((?:\t.*\n)+)", assembly, re.MULTILINE):
        if body := re.match(rf"((?:\t(?!j|b\.|[ct]bn?z).*\n)+)\t.*{re.escape(label)}\n", block):
            yield [tuple(line.strip().partition("\t")[::2]) for line in body[1].splitlines()]


def accumulators(name, body):
    """The full-width registers that carry a value round a loop: read before they are written, and then written."""
    register = X86_REGISTERS[TARGETS[name].vector_bits] if is_x86(name) else "[vq]"
    incoming, written = set(), set()
    for mnemonic, operands in body:
        numbers = re.findall(rf"\b{register}(\d+)", operands)
        if is_x86(name):
            results = numbers[-1:] if re.search(rf"{register}\d+( {{.*}})?$", operands) else []
            updates = re.match("vfn?m|vpternlog|vpdp|(?!v|mov|pshuf|cvt)", mnemonic) or operands.endswith("}")
        else:
            results = [] if mnemonic.startswith("st") else numbers[: 1 + (mnemonic == "ldp")]
            updates = re.match("fml|[su]adalp|[su]ml|bit|bif|bsl", mnemonic)
        sources = numbers if updates else numbers[: -len(results) or None] if is_x86(name) else numbers[len(results) :]
        incoming |= set(sources) - written
        written |= set(results)
    return incoming & written


def hot_loop(name, assembly):
    return max(loops(assembly), key=lambda body: len(accumulators(name, body)))


def assert_confined(name, assembly):
    """Nothing wider or newer than the target has, and no call to a helper that the JIT could not resolve."""
    assert not set(re.findall(r"\b__\w+", assembly)) - {"__TEXT", "__text", "__const", "__chkstk"}
    assert not re.search(r"^\t(callq?|blr?)\t", assembly, re.MULTILINE)
    if is_x86(name):
        newer = {"generic": r"^\tv|%[yz]mm", "avx2": r"%zmm|%k\d|%[xy]mm(1[6-9]|[23]\d)", "avx512": r"vpermb|bf16|vpdp"}
        assert not re.search(newer[name], assembly, re.MULTILINE)
    elif name == "neon":
        assert not re.search(r"^\tf(max|min|add|mul)\w*\t(h\d|v\d+\.[48]h)", assembly, re.MULTILINE)


@every_target
@pytest.mark.parametrize(
    "kernel",
    [
        *("sum_float32", "sum_float64", "sum_bfloat16", "sum_int64", "prod_float32", "var_float64"),
        *("max_float32", "max_float16", "min_float8_e4m3fn", "max_uint8", "absmax_bfloat16", "argmax_int16"),
    ],
)
def test_the_hot_loop_has_four_accumulators_of_the_targets_width(kernel, name):
    assembly = registry.get(kernel, name).assembly()
    assert len(accumulators(name, hot_loop(name, assembly))) >= 4
    assert_confined(name, assembly)


@every_target
def test_one_accumulator_is_told_from_four(name):
    assert len(accumulators(name, hot_loop(name, registry.get("sum_float32", name, accumulators=1).assembly()))) == 1


@pytest.mark.parametrize("op", ["min", "max"])
def test_neonfp16_ranks_half_precision_natively(op):
    body = hot_loop("neonfp16", registry.get(f"{op}_float16", "neonfp16").assembly())
    assert sum(mnemonic.startswith(f"f{op}") and ".8h" in mnemonic + operands for mnemonic, operands in body) >= 4


@pytest.mark.parametrize("name", ["generic", "neon", "neonfp16"])
@pytest.mark.parametrize("op", OPS)
def test_half_precision_needs_no_helper(op, name):
    assert_confined(name, registry.get(f"{op}_float16", name).assembly())


@every_target
@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_conversions_need_no_helper(dtype, name):
    narrow, wide = ELEMENTS[np.dtype(dtype).name], ELEMENTS["float64"]
    narrowing = main_routine(Source(Access(wide)), Outcome(reducer_for("max", wide), narrow), 1, True, TARGETS[name])
    adding = Routine(elementwise, TARGETS[name], ("sum", Access(narrow), (Operands(Access(narrow)),) * 2))
    for routine in (narrowing, adding):
        assert_confined(name, routine.assembly())


@pytest.mark.parametrize(
    ("function", "instruction"),
    [(lambda a, b: a + b, "v?addps|fadd"), (lambda a, b: max(a, b), "v?maxps|v?cmp.*ps|fcmgt|fmax")],
)
def test_a_users_function_is_inlined_and_vectorised(function, instruction, target):
    reducer = Custom(FLOAT32, function=UserFunction.of(function), commutative=True)
    assembly = whole_routine(reducer, TARGETS[target]).assembly()
    register = X86_REGISTERS[TARGETS[target].vector_bits] if is_x86(target) else r"\.4s"
    pattern = re.compile(rf"^\t(?:{instruction}).*{register}", re.MULTILINE)
    assert max(len(pattern.findall(block)) for block in re.split(r"LBB\w+", assembly)) >= 4
    assert_confined(target, assembly)
