"""Import the libraries that a machine may have no wheel for."""

import importlib
from types import ModuleType


def optional(module: str) -> ModuleType | None:
    """Import a module, or return None where it is not installed."""
    try:
        return importlib.import_module(module)
    except ImportError:
        return None
