"""One module for each family of benchmarks, defining `FAMILY` (see `bench.model`). Its name is the family's."""

import importlib
import pkgutil

from bench.model import Family


def names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]


def load(name: str) -> Family:
    return importlib.import_module(f"{__name__}.{name}").FAMILY
