"""Lazy imports of a package's public names, so that the command starts quickly."""

import importlib
from collections.abc import Callable, Mapping


def create_lazy_getattr(
    package: str, modules_by_name: Mapping[str, str]
) -> Callable[[str], object]:
    """Return a `__getattr__` for `package` that imports each name from its submodule."""

    def import_attribute(name: str) -> object:
        if name not in modules_by_name:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{package}.{modules_by_name[name]}"), name)

    return import_attribute
