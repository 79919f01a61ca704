"""Emitted modules to machine code. Numba's interfaces below its public ones are used here and nowhere else."""

import ctypes
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import zip_longest
from typing import Any

import llvmlite
import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import ir as numba_ir
from numba.core.callconv import RETCODE_USEREXC
from numba.core.codegen import JITCodeLibrary, JITCPUCodegen
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.environment import Environment
from numba.core.rewrites import Rewrite, register_rewrite
from numba.extending import register_jitable

from kernels.jit import host, store
from kernels.jit.interrupts import uninterrupted
from kernels.targets import GENERIC, Target
from kernels.vector.context import Unit, emitting, unit

Library = Any  # Numba's CodeLibrary
Emit = Callable[[str], None]  # fills the current module, given a name that no other module has

_TOOLCHAIN = (numba.__version__, llvmlite.__version__, sys.version, binding.get_process_triple(), int(numba.config.OPT))
_libraries: dict[str, Library] = {}
_object_code: dict[str, bytes] = {}
_parcels: dict[str, "Parcel"] = {}

# What users' functions know of this process. They reach it by name, since their cache files must hold no address.
PROCESS_SYMBOL = "simd_reduce_process"
process = (ctypes.c_int64 * 2)(0, id(np.ndarray))  # first, a count of the refusals on Numba's worker threads
binding.add_symbol(PROCESS_SYMBOL, ctypes.addressof(process))

if sys.platform != "win32":  # a child forked in the middle of a compile would inherit the lock, held for ever
    _release = global_compiler_lock.release
    os.register_at_fork(before=global_compiler_lock.acquire, after_in_parent=_release, after_in_child=_release)


def compiler_lock() -> Any:
    """Numba's lock. A daemon thread that holds it when Python exits is stopped, and so never gives it up."""
    if sys.is_finalizing() and not global_compiler_lock._lock.acquire(blocking=False):
        raise RuntimeError("Python is exiting, and has stopped a thread in the compiler; no new kernel can be loaded")
    return global_compiler_lock


@cache
def _codegen() -> Any:
    return JITCPUCodegen("kernels")


def _triple(architecture: str) -> str:
    return binding.get_process_triple() if architecture == host.ARCHITECTURE else f"{architecture}-unknown-linux-gnu"


@cache
def _machine(architecture: str) -> Any:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding.Target.from_triple(_triple(architecture)).create_target_machine(opt=3)


def emit_module(emit: Emit, name: str, target: Target) -> tuple[Any, bool]:
    """The unoptimised LLVM module, and whether it holds a user's code."""
    architecture = target.architecture or host.ARCHITECTURE
    with emitting(Unit(ir.Module(name), target, architecture)) as built:
        built.module.triple = _triple(architecture)
        emit(name)
    module = binding.parse_assembly(str(built.module))
    module.data_layout = str((_codegen() if architecture == host.ARCHITECTURE else _machine(architecture)).target_data)
    own = {function.name for function in module.functions if not function.is_declaration}
    for linked in built.links.values():
        copy = linked.clone()
        copy.triple, copy.data_layout = module.triple, module.data_layout
        module.link_in(copy)
        for definition in (*module.functions, *module.global_variables):
            if not definition.is_declaration and definition.name not in own:
                definition.linkage = "internal"
    for symbol in built.links:
        module.get_function(symbol).add_function_attribute("alwaysinline")
    module.verify()
    return module, bool(built.links)


def optimise(module: Any, architecture: str, *, unroll: bool = True) -> None:
    """Run LLVM's standard passes over `module`, for the targets that its functions name."""
    options = binding.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization, options.loop_unrolling, options.loop_interleaving = True, unroll, False
    passes = binding.create_pass_builder(_machine(architecture), options)
    passes.getModulePassManager().run(module, passes)


def _compile(module: Any, name: str) -> Library:
    library = _codegen().create_library(name)
    library.enable_object_caching()
    library._final_module.link_in(module)  # `add_llvm_module` would optimise it twice, for a fifth more time
    library.finalize()
    return library


def _object_code_in(serialised: Any) -> bytes:
    _, _, (object_code, _) = serialised
    return bytes(object_code)


@uninterrupted()
def _read_or_compile(emit: Emit, name: str, target: Target) -> None:
    if stored := store.read(name):
        _libraries[name] = _codegen().unserialize_library(stored)
    else:
        emitted, holds_user_code = emit_module(emit, name, target)
        _libraries[name] = _compile(emitted, name)
        if holds_user_code:
            return
        store.write(name, stored := _libraries[name].serialize_using_object_code())
    _object_code[name] = _object_code_in(stored)


def load(emit: Emit, target: Target, module: str, description: str) -> tuple[Library, str]:
    """The library that `emit`, from `module`, fills, and the name given to `emit`: from memory, from disk or compiled.

    `description` must tell this code from all other code that `module` emits.
    """
    host.runnable_target(target.name)
    name = "kernel_" + store.key_for(module, repr((description, target, _TOOLCHAIN)))
    with compiler_lock():
        if name not in _libraries:
            _read_or_compile(emit, name, target)
        return _libraries[name], name


@uninterrupted()
def compile_scalar_function(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> Any:
    """Numba's result of compiling a user's function, with NumPy's error model."""
    if numba.config.DISABLE_JIT:
        raise TypeError("NUMBA_DISABLE_JIT is set")
    compiled = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)(function)
    defaults, missing = function.__defaults__ or (), function.__code__.co_argcount - len(argument_types)
    argument_types += tuple(map(numba.types.Omitted, defaults[-missing:] if missing > 0 else ()))
    with compiler_lock():
        compiled.compile(argument_types)
    return compiled.overloads[argument_types]


def call_scalar_function(compiled: Any, arguments: list[Any]) -> tuple[Any, Any]:
    """Emit a call to what `compile_scalar_function` gave, on LLVM values or tuples of them: (raised, result)."""
    context, signature, current = compiled.target_context, compiled.signature, unit()
    packed = [
        context.make_tuple(current.builder, type_, argument) if isinstance(argument, tuple) else argument
        for type_, argument in zip_longest(signature.args, arguments)  # a default takes no value
    ]
    current.links[compiled.fndesc.mangled_name] = binding.parse_assembly(compiled.library.get_llvm_str())
    status, result = context.call_internal_no_propagate(current.builder, compiled.fndesc, signature, packed)
    return status.is_error, result


def address(library: Library, symbol: str) -> int:
    """Where `symbol` of a loaded library is in this process."""
    with compiler_lock():
        return int(library.get_pointer_to_function(symbol))


def assembly(emit: Emit, name: str, target: Target) -> str:
    """The assembly of what `emit` builds, for any target of any architecture."""
    architecture = target.architecture or host.ARCHITECTURE
    with compiler_lock():
        module, _ = emit_module(emit, name, target)
        optimise(module, architecture)
        return str(_machine(architecture).emit_assembly(module))


class Parcel:
    """Machine code that users' `@njit` functions call by name, and that their cache files carry.

    Linking a kernel's IR into a function would optimise and compile it again for that function and for each caller.
    So a parcel poses as one of Numba's environments, which Numba finds through any depth of calls, pickles with a
    cached function and unpickles before it loads that function.
    """

    def __init__(self, name: str, target: str, symbol: str, object_code: bytes) -> None:
        host.runnable_target(target, "the cached function's target")
        self.name, self.env_name, self._contents = name, f"_ZN08NumbaEnv{name}", (name, target, symbol, object_code)
        # An engine of its own, as Numba's symbols are unique only within the process that compiled them.
        machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(jit=True)
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
        self._engine.add_object_file(binding.ObjectFileRef.from_data(object_code))
        self._engine.finalize_object()
        binding.add_symbol(name, self._engine.get_function_address(symbol))
        Environment._memo[self.env_name] = self

    def can_cache(self) -> bool:
        """Numba asks this of an environment."""
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        return _parcel, self._contents

    def declare(self, context: Any, module: ir.Module) -> ir.Function:
        """Make the code known to a module that Numba is filling. Only the function's address has a meaning."""
        context.declare_env_global(module, self.env_name)
        return module.globals.get(self.name) or ir.Function(module, ir.FunctionType(ir.VoidType(), []), self.name)


def _parcel(name: str, target: str, symbol: str, object_code: bytes) -> Parcel:
    with compiler_lock():
        if name not in _parcels:
            _parcels[name] = Parcel(name, target, symbol, object_code)
        return _parcels[name]


def parcel_of_kernel(name: str, target: Target) -> Parcel:
    """What `load` loaded under `name`."""
    return _parcel(name, target.name, name, _object_code[name])


class _LinkedOnly(JITCodeLibrary):
    """Code that runs only as part of its callers. Numba would optimise and compile it again at each level of calls."""

    codegen = property(lambda self: self)

    def set_env(self, *_: Any) -> None:
        pass

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _LinkingCompiler(Compiler):
    def __init__(self, typing: Any, context: Any, _: Any, *rest: Any) -> None:
        super().__init__(typing, context, _LinkedOnly(context.codegen(), "linked"), *rest)


@cache
def _let_numba_call(function: Callable[..., Any]) -> None:
    register_jitable(error_model="numpy", pipeline_class=_LinkingCompiler)(function)


def parcel_of_function(function: Callable[..., Any], helpers: Iterable[Callable[..., Any]], signature: Any) -> Parcel:
    """A function of this package, which calls `helpers`, as a C function: from disk or compiled. If it raises, 0."""
    name = "function_" + store.key_for(__name__, repr((function.__name__, _codegen().magic_tuple(), _TOOLCHAIN)))
    if not (stored := store.read(name)):
        for helper in helpers:
            _let_numba_call(helper)
        compiled = numba.cfunc(signature, error_model="numpy", forceinline=False, fastmath=False)(
            function
        )  # or inherited
        stored = compiled.native_name, _object_code_in(compiled._library.serialize_using_object_code())
        store.write(name, stored)
    return _parcel(name, GENERIC.name, *stored)


def array_fields(context: Any, type_: Any, array: ir.Value) -> tuple[ir.Value, ir.Value, ir.Value]:
    """The address, shape and strides of one of Numba's arrays."""
    fields = context.make_array(type_)(context, unit().builder, array)
    return unit().builder.ptrtoint(fields.data, ir.IntType(64)), fields.shape, fields.strides


def array_origin(context: Any, type_: Any, array: ir.Value) -> ir.Value:
    """The address of the Python object that one of Numba's arrays came from or is a view of, or 0."""
    return unit().builder.ptrtoint(context.make_array(type_)(context, unit().builder, array).parent, ir.IntType(64))


def new_array(context: Any, type_: Any, size: ir.Value, shape: list[ir.Value], strides: list[ir.Value]) -> Any:
    """Emit the allocation of one of Numba's arrays, of `size` bytes: (the array, whether that failed)."""
    from numba.np.arrayobj import populate_array

    builder = unit().builder
    fields = context.make_array(type_)(context, builder)
    owner = context.nrt.meminfo_alloc_aligned_unchecked(builder, size, 64)
    with builder.if_then(builder.not_(failed := builder.icmp_unsigned("==", owner, owner.type(None))), likely=True):
        data = builder.bitcast(context.nrt.meminfo_data(builder, owner), fields.data.type)
        populate_array(fields, data, shape, strides, np.dtype(str(type_.dtype)).itemsize, owner)
    return fields._getvalue(), failed


def release_array(context: Any, type_: Any, array: ir.Value) -> None:
    """Emit the loss of a reference to one of Numba's arrays."""
    context.nrt.decref(unit().builder, type_, array)


def raise_error(context: Any, kind: type[Exception], text: tuple[str, ...], numbers: Sequence[ir.Value] = ()) -> None:
    """Emit `raise kind(*text, *numbers)`, which ends the current block.

    Numba drops its atomic reference counting only where each way out is one block with a marked store. It marks no
    exception that holds run-time values, so those are built out of line.
    """
    builder, convention, types = unit().builder, context.call_conv, (numba.int64,) * len(numbers)
    if not numbers:
        convention.return_user_exc(builder, kind, text)
        return
    signature = convention.get_function_type(numba.none, types)
    raiser = ir.Function(builder.module, signature, builder.module.get_unique_name("raise"))
    raiser.linkage, values = "internal", (*text, *convention.get_arguments(raiser))
    raiser.attributes.add("noinline")
    convention.return_dynamic_user_exc(
        ir.IRBuilder(raiser.append_basic_block()), kind, values, (None,) * len(text) + types
    )
    status, _ = convention.call_function(builder, raiser, numba.none, types, numbers)
    stored = builder.store(status.excinfoptr, convention._get_excinfo_argument(builder.function))
    stored.set_metadata("numba_exception_output", builder.module.add_metadata([ir.IntType(1)(1)]))
    builder.ret(RETCODE_USEREXC)


def raise_pending_error(context: Any) -> None:
    """Emit the raising of an exception that has been set on this thread, if there is one."""
    builder, python = unit().builder, context.get_python_api(unit().builder)
    held = python.gil_ensure()
    is_pending = python.c_api_error()
    python.gil_release(held)
    with builder.if_then(is_pending, likely=False):
        context.call_conv.return_exc(builder)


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
