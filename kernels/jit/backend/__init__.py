"""Emitted modules to machine code. Numba's interfaces below its public ones are used in this folder alone."""

import os
import sys
from collections.abc import Callable
from functools import cache
from itertools import zip_longest
from typing import Any

import llvmlite
import numba
from llvmlite import binding, ir
from numba.core.codegen import JITCPUCodegen
from numba.core.compiler_lock import global_compiler_lock
from numba.core.environment import Environment

from kernels.jit import host, store
from kernels.jit.interrupts import uninterrupted
from kernels.targets import Target
from kernels.vector.context import Unit, emitting, unit

Library = Any  # Numba's CodeLibrary
Emit = Callable[[str], None]  # fills the current module, given a name that no other module has

TOOLCHAIN = (numba.__version__, llvmlite.__version__, sys.version, binding.get_process_triple(), int(numba.config.OPT))
_libraries: dict[str, Library] = {}
_object_code: dict[str, bytes] = {}
_parcels: dict[str, "Parcel"] = {}

if sys.platform != "win32":  # a child forked in the middle of a compile would inherit the lock, held for ever
    _release = global_compiler_lock.release
    os.register_at_fork(before=global_compiler_lock.acquire, after_in_parent=_release, after_in_child=_release)


def compiler_lock() -> Any:
    """Numba's lock. A daemon thread that holds it when Python exits is stopped, and so never gives it up."""
    if sys.is_finalizing() and not global_compiler_lock._lock.acquire(blocking=False):
        raise RuntimeError("Python is exiting, and has stopped a thread in the compiler; no new kernel can be loaded")
    return global_compiler_lock


@cache
def codegen() -> Any:
    """Numba's code generator for this process."""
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
    module.data_layout = str((codegen() if architecture == host.ARCHITECTURE else _machine(architecture)).target_data)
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
    library = codegen().create_library(name)
    library.enable_object_caching()
    library._final_module.link_in(module)  # `add_llvm_module` would optimise it twice, for a fifth more time
    library.finalize()
    return library


def object_code_in(serialised: Any) -> bytes:
    """The machine code in a library that Numba has serialised."""
    _, _, (object_code, _) = serialised
    return bytes(object_code)


@uninterrupted()
def _read_or_compile(emit: Emit, name: str, target: Target) -> None:
    if stored := store.read(name):
        _libraries[name] = codegen().unserialize_library(stored)
    else:
        emitted, holds_user_code = emit_module(emit, name, target)
        _libraries[name] = _compile(emitted, name)
        if holds_user_code:
            return
        store.write(name, stored := _libraries[name].serialize_using_object_code())
    _object_code[name] = object_code_in(stored)


def load(emit: Emit, target: Target, module: str, description: str) -> tuple[Library, str]:
    """The library that `emit`, from `module`, fills, and the name given to `emit`: from memory, from disk or compiled.

    `description` must tell this code from all other code that `module` emits.
    """
    host.runnable_target(target.name)
    name = "kernel_" + store.key_for(module, repr((description, target, TOOLCHAIN)))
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
    """Users' cache files name this function, so it must keep its place and its parameters."""
    with compiler_lock():
        if name not in _parcels:
            _parcels[name] = Parcel(name, target, symbol, object_code)
        return _parcels[name]


def parcel_of_kernel(name: str, target: Target) -> Parcel:
    """What `load` loaded under `name`."""
    return _parcel(name, target.name, name, _object_code[name])
