"""What emitted code and the compiler take for granted about the libraries below. A new version must pass these."""

import ml_dtypes
import numba
import numpy as np
import pytest

import dispatch
from kernels.elements import ELEMENTS
from kernels.jit import cpython
from kernels.jit.intrinsics import word
from kernels.jit.routine import Routine
from kernels.targets import GENERIC
from tests.support import LAYOUTS, run_python


def _read_objects(task):
    array, both, found = task.integer(), task.integer(), task.pointer()
    fields, (items, count) = cpython.ArrayObject(array), cpython.tuple_items(both)
    facts = [fields.data, fields.dtype, fields.rank, fields.size(), fields.strides[1], fields.item_bytes]
    facts += [fields.is_swapped, *(fields.flags & flag != 0 for flag in FLAGS.values())]
    facts += [cpython.type_of(array), cpython.has_base_named(cpython.type_of(array), "MaskedArray"), count, items[1]]
    for index, fact in enumerate(facts):
        found[index] = word(fact)


FLAGS = {"C": cpython.C_ORDER, "F": cpython.FORTRAN_ORDER, "W": cpython.WRITABLE}


@pytest.mark.emulated
def test_the_layout_of_arrays_types_and_tuples():
    read, found = Routine(_read_objects, GENERIC).launcher(), np.zeros(14, np.int64)
    held = [layout(np.ones((3, 5), dtype)) for layout in LAYOUTS.values() for dtype in ("f8", "i2", ml_dtypes.bfloat16)]
    for x in (*held, np.ma.ones((2, 2)), np.ones((2, 2)).view(np.recarray)):
        both = (None, x)
        read(1, 0, 1, id(x), id(both), found)
        assert found.tolist() == [
            *(x.ctypes.data, id(x.dtype), x.ndim, x.size, x.strides[1], x.itemsize),
            *(not x.dtype.isnative, *(x.flags[name] for name in FLAGS)),
            *(id(type(x)), np.ma.isMaskedArray(x), 2, id(x)),
        ]


@pytest.mark.parametrize("element", [each for each in ELEMENTS.values() if each.is_narrow], ids=str)
def test_the_limits_of_narrow_floats(element):
    with np.errstate(invalid="ignore"):
        values = np.arange(1 << element.bits).astype(f"u{element.size}").view(element.dtype).astype(np.float32)
    assert (np.nanmin(values), np.nanmax(values)) == (element.lowest, element.highest)
    assert np.isinf(values).any() == element.has_infinity


@pytest.mark.parametrize("twin", ["V1", "u1", ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz])
def test_types_of_one_size_are_different_keys(twin):
    assert np.dtype(twin) not in (np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2))


def test_a_callers_options_do_not_reach_the_checks():
    compiled = numba.njit(lambda x, initial: dispatch.combine(x, initial, "max"), fastmath=True, boundscheck=True)
    with pytest.raises(ValueError, match="src=nan"):
        compiled(np.arange(3), np.nan)
    assert "fcmp fast" not in compiled.inspect_llvm(compiled.signatures[0])


def test_built_in_operators_work_with_numba_disabled():
    script = "import dispatch; print(dispatch.reduce([1, 2], 'sum')); dispatch.reduce([1, 2], lambda a, b: a)"
    done = run_python("-c", script, check=False, NUMBA_DISABLE_JIT=1)
    assert done.stdout == "3\n"
    assert done.stderr.endswith("NUMBA_DISABLE_JIT is set\n")
