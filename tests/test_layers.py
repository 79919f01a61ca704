"""The order of imports, and which layers may know what."""

import ast
import graphlib
import re

import pytest

from tests.support import ROOT

# Each part of `kernels` may import only from itself and the rows above its own.
LAYERS = [
    {"elements"},
    {"targets"},
    {"vector"},
    {"jit", "odometer"},
    {"operators"},
    {"reduce", "elementwise", "window", "order"},
    {"segments", "rolling"},
    {"scan"},
    {"registry", "njit"},
]
KNOW_INSTRUCTION_SETS = ("kernels.vector", "kernels.jit", "kernels.targets", "kernels.registry")

SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path.read_text(encoding="utf-8")
    for package in ("kernels", "dispatch")
    for path in (ROOT / package).rglob("*.py")
}


def imports_of(module, nodes=ast.walk):
    for node in nodes(ast.parse(SOURCES[module])):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            inner = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from (name if name in SOURCES else node.module for name in inner)


IMPORTS = {module: set(imports_of(module)) for module in SOURCES}


def importers(of, among):
    return [
        module
        for module, names in IMPORTS.items()
        if module.startswith(among) and any(f"{name}.".startswith(f"{of}.") for name in names)
    ]


def part_of(module):
    return module.split(".")[1]


def layer_of(module):
    return next(index for index, layer in enumerate(LAYERS) if part_of(module) in layer)


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [
        ("kernels", "dispatch"),
        ("dispatch", "llvmlite"),
        *((package, other) for package in ("kernels", "dispatch") for other in ("bench", "tests")),
    ],
)
def test_forbidden_imports(package, forbidden):
    assert importers(forbidden, package) == []


def test_only_the_vector_layer_and_the_compiler_touch_llvm():
    assert {module.split(".")[1] for module in importers("llvmlite", "kernels")} == {"vector", "jit"}


def test_each_library_has_its_private_interfaces_used_in_one_place():
    documented = {
        "numba",
        "numba.extending",
        "numpy",
        "numpy.typing",
        "numpy.lib.stride_tricks",
        "ml_dtypes",
        "dask.array",
        "dask.array.overlap",
    }
    private = {
        (library, module)
        for module, names in IMPORTS.items()
        for name in names - documented
        if (library := name.partition(".")[0]) in ("numba", "numpy", "ml_dtypes", "dask")
    }
    private |= {
        (found, module) for module in SOURCES for found in re.findall(r"\b(numba|np|da)\.(?:core|_)", SOURCES[module])
    }
    assert private == {
        *(("numba", module) for module in SOURCES if module.startswith("kernels.jit.backend")),
        ("numpy", "kernels.jit.cpython"),
        ("dask", "dispatch.dask_arrays.folds"),
    }


def test_no_module_imports_the_package_that_gathers_it():
    assert [module for module, names in IMPORTS.items() if "dispatch" in names] == ["dispatch.__main__"]


def test_layers_look_only_down():
    upward = [
        (module, name)
        for module, names in IMPORTS.items()
        for name in names
        if module.startswith("kernels.")
        and name.startswith("kernels.")
        and part_of(name) != part_of(module)
        and layer_of(name) >= layer_of(module)
    ]
    assert upward == []


def test_there_is_no_cycle_at_import_time():
    graph = {module: set(imports_of(module, ast.iter_child_nodes)) & SOURCES.keys() for module in SOURCES}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(SOURCES)


def test_algorithms_name_no_instruction_set():
    """Comments may say where a figure was measured, so only code and strings count."""
    names = re.compile(r"avx|\bneon|\bsse\d|x86|aarch64|asimd", re.IGNORECASE)
    naming = {module for module, source in SOURCES.items() if names.search(ast.unparse(ast.parse(source)))}
    assert "kernels.targets" in naming
    assert not [module for module in naming if not module.startswith(KNOW_INSTRUCTION_SETS)]
