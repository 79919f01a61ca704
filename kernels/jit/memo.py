"""Answering a call like an earlier one without running its Python code, which costs more than a short kernel does.

The arguments spell a path through nested dicts: an array by its type, anything else by its value. At its end lie the
prepared calls, under the arrays' layouts.
"""

import operator
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kernels.elements import INT32, INT64
from kernels.jit.cpython import WRITABLE, ArrayObject, bound_words, tuple_items, type_of
from kernels.vector import Pointer, Value, Var, either, give, loop, maximum, minimum, select, stack, when
from kernels.vector.flow import call, function

_MOST_ENTRIES = 1 << 13  # paths and calls, after which all are forgotten
_MOST_VALUES = 96  # in one call's arguments
_LAYOUT_WORDS = 256
# The state of a walk. From `_DONE` on, it is also the arguments of `Memo._remember`.
_ARRAY_COUNT, _VALUES_LEFT, _DONE, _NODE, _LAYOUT, _ARRAYS = range(6)


class _Done(tuple[Any, Callable[..., Any], tuple[Any, ...], bool]):
    """The result, the call that gave it, that call's arrays, and whether it serves any layout."""

    __slots__ = ()


def repeatable(prepared: Callable[..., Any], *arrays: Any, any_layout: bool = False) -> Any:
    """Run `prepared(*arrays)`. A function with a memo returns this, and its caller gets the result.

    If `arrays` are the very arrays among that function's arguments, in order, `prepared` then answers each call that
    differs only in those arrays' addresses and contents, as long as no two of them overlap. With `any_layout`, shapes,
    strides, flags and overlaps may differ too. It may decline by giving NotImplemented, which is passed on.
    """
    result = prepared(*arrays)
    return result if result is NotImplemented else _Done((result, prepared, arrays, any_layout))


class Bound(NamedTuple):
    """What the built-in knows."""

    in_full: Any
    converting: Any  # takes its place if the first argument is not an ndarray, which no call is remembered for
    variable: Any  # a ContextVar, whose value starts every path
    identify: Any  # gives a hashable stand-in for a value of some other type, or None if there can be none
    root: Any
    remember: Any
    done_type: Any = _Done
    array_type: Any = np.ndarray
    int_type: Any = int
    bool_type: Any = bool
    str_type: Any = str
    tuple_type: Any = tuple
    list_type: Any = list
    none: Any = None
    end: Any = ...  # closes a sequence
    declined: Any = NotImplemented  # also the key of a call for any layout


class Memo:
    """The prepared calls of one function."""

    def __init__(self) -> None:
        self._entries = 0
        self._root: defaultdict[Any, Any] = defaultdict(self._new_node)

    def bound(self, in_full: Any, converting: Any, variable: Any, identify: Callable[[Any], Any]) -> Bound:
        """The values for a built-in that stands in front of `in_full`."""
        return Bound(in_full, converting, variable, identify, self._root, self._remember)

    def _count_entry(self) -> None:
        self._entries = (self._entries + 1) % _MOST_ENTRIES
        if not self._entries:
            self._root.clear()

    def _new_node(self) -> defaultdict[Any, Any]:
        self._count_entry()
        return defaultdict(self._new_node)

    def _remember(self, done: _Done, node: dict[Any, Any], layout: bytes, *given: Any) -> Any:
        result, prepared, arrays, any_layout = done
        if len(arrays) == len(given) and all(map(operator.is_, arrays, given)):
            self._count_entry()
            node.setdefault(NotImplemented if any_layout else layout, prepared)  # another thread may be using it
        return result


def _step(walk: Pointer, key: Value) -> None:
    """Go down to the node under `key`. The walk owns a reference to its node, which is 0 once it has stopped."""
    node = walk[_NODE]
    with when(node != 0):
        walk[_NODE] = call("PyObject_GetItem", node, key)
        call("Py_DecRef", node)


def _stop(walk: Pointer) -> None:
    call("Py_DecRef", walk[_NODE])
    walk[_NODE] = 0


def _emit_follow(name: str) -> None:
    with function(name, 3, exported=False) as (bound, walk_address, value):
        known, walk = Bound(*bound_words(bound, len(Bound._fields))), Pointer.at(walk_address, INT64)
        kind = type_of(value)
        walk[_VALUES_LEFT] -= 1
        with when((walk[_VALUES_LEFT] < 0) | (walk[_NODE] == 0), likely=False):
            _stop(walk)
            give(0)
        with when(kind == known.array_type):
            call("Py_IncRef", value)  # it may come from a list that another thread empties
            walk[_ARRAYS + walk[_ARRAY_COUNT]] = value
            walk[_ARRAY_COUNT] += 1
            _step(walk, ArrayObject(value).dtype)
            give(0)
        with when(kind == known.int_type):
            _step(walk, kind)  # as 1 == True
        with when(
            (kind == known.str_type) | (kind == known.int_type) | (kind == known.bool_type) | (value == known.none)
        ):
            _step(walk, value)
            give(0)
        is_sequence = (kind == known.tuple_type) | (kind == known.list_type)
        for opens in either(is_sequence):
            own = call("PySequence_Tuple", value) if opens else call("PyObject_CallOneArg", known.identify, value)
            with when((own == 0) | (own == known.none)):
                _stop(walk)
            _step(walk, kind if opens else own)
            if opens:
                with when(own != 0):
                    items, count = tuple_items(own)
                    for index in loop(0, minimum(count, _MOST_VALUES)):
                        call(name, bound, walk_address, items[index])
                _step(walk, known.end)
            call("Py_DecRef", own)


def _layout_of(walk: Pointer) -> Value:
    """New bytes that hold the arrays' flags, shapes and strides; 0 if those are too many, or two arrays may overlap."""
    words, lows, highs = stack(INT64, _LAYOUT_WORDS + 2 * 64 + 1), *(stack(INT64, _MOST_VALUES) for _ in range(2))
    used, layout = Var(0), Var(0)
    for index in loop(0, walk[_ARRAY_COUNT]):
        with when(used.value <= _LAYOUT_WORDS):
            array = ArrayObject(walk[_ARRAYS + index])
            words[used.value] = array.rank << 32 | (array.flags & WRITABLE)
            lows[index], highs[index] = array.data, array.data + array.item_bytes
            for axis in loop(0, array.rank):
                length, stride = array.shape[axis], array.strides[axis]
                words[used.value + 2 * axis + 1], words[used.value + 2 * axis + 2] = length, stride
                lows[index] += minimum(maximum(length - 1, 0) * stride, 0)
                highs[index] += maximum(maximum(length - 1, 0) * stride, 0)
            used.value += 2 * array.rank + 1
            for other in loop(0, index):
                with when((lows[index] < highs[other]) & (lows[other] < highs[index])):
                    used.value = _LAYOUT_WORDS + 1
    with when(used.value <= _LAYOUT_WORDS):
        layout.value = call("PyBytes_FromStringAndSize", words.address, used.value * INT64.size)
    return layout.value


def emit_memo(name: str) -> None:
    """Emit the built-in `name(bound, arguments, count, keyword names)`."""
    _emit_follow(f"{name}_follow")
    with function(name, 4) as (bound, objects, count, keywords):
        known, arguments = Bound(*bound_words(bound, len(Bound._fields))), Pointer.at(objects, INT64)
        walk = stack(INT64, _ARRAYS + _MOST_VALUES)
        walk[_ARRAY_COUNT], walk[_VALUES_LEFT], walk[_NODE], walk[_LAYOUT] = 0, _MOST_VALUES, 0, 0

        def leave(result: Value | int) -> None:
            for word in loop(_NODE, _ARRAYS + walk[_ARRAY_COUNT]):
                call("Py_DecRef", walk[word])
            give(result)

        def answer_from(key: Value) -> None:
            prepared = call("PyDict_GetItem", walk[_NODE], key)
            with when(prepared != 0):
                call("Py_IncRef", prepared)
                result = call("PyObject_Vectorcall", prepared, (walk + _ARRAYS).address, walk[_ARRAY_COUNT], 0)
                call("Py_DecRef", prepared)
                with when(result != known.declined):
                    leave(result)
                call("Py_DecRef", result)

        callee = Var(select(count > 0, known.converting, known.in_full))
        with when(count > 0), when(type_of(arguments[0]) == known.array_type):
            callee.value = known.in_full
            call("PyContextVar_Get", known.variable, 0, (walk + _DONE).address, returns=INT32)
            walk[_NODE] = call("PyObject_GetItem", known.root, walk[_DONE])
            call("Py_DecRef", walk[_DONE])
            for index in loop(0, count):
                call(f"{name}_follow", bound, walk.address, arguments[index])
            with when(keywords != 0):
                names, named = tuple_items(keywords)
                _step(walk, known.end)
                for index in loop(0, named):
                    _step(walk, names[index])
                    call(f"{name}_follow", bound, walk.address, arguments[count + index])
            with when(walk[_NODE] != 0):
                answer_from(known.declined)
                walk[_LAYOUT] = _layout_of(walk)
                with when(walk[_LAYOUT] != 0):
                    answer_from(walk[_LAYOUT])
            with when(call("PyErr_Occurred") != 0):
                leave(0)

        done = call("PyObject_Vectorcall", callee.value, objects, count, keywords)
        result = Var(done)
        with when(done != 0), when(type_of(done) == known.done_type):
            for remembers in either(walk[_LAYOUT] != 0):
                if remembers:
                    walk[_DONE], given = done, walk[_ARRAY_COUNT] + (_ARRAYS - _DONE)
                    result.value = call("PyObject_Vectorcall", known.remember, (walk + _DONE).address, given, 0)
                else:
                    result.value = call("PySequence_GetItem", done, 0)
            call("Py_DecRef", done)
        leave(result.value)
