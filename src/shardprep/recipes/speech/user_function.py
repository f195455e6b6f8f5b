"""The user's `--preprocess` function, which goes by its name so that workers can import it."""

import functools
import importlib
import inspect
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from shardprep.errors import OptionError

UserFunction = Callable[[str, dict[str, Any]], Mapping[str, Any]]


def name_of(function: str | UserFunction) -> str:
    if isinstance(function, str):
        name = function
    else:
        name = f"{function.__module__}:{getattr(function, '__qualname__', '')}"
    module, _, attribute = name.partition(":")
    parts = [*module.split("."), *attribute.split(".")]
    if module == "__main__" or not all(part.isidentifier() for part in parts):
        raise OptionError(
            f"--preprocess must be module:function, not {name!r}.\n"
            "Define the function at the top level of a module that workers can import."
        )
    return name


def import_function(name: str) -> UserFunction:
    module, _, attribute = name.partition(":")
    if os.getcwd() not in sys.path:  # As `python -m` does. Last, so that it shadows nothing.
        sys.path.append(os.getcwd())
    try:
        found: Any = functools.reduce(
            getattr, attribute.split("."), importlib.import_module(module)
        )
    except Exception as error:
        raise OptionError(
            f"--preprocess {name} cannot be imported: {type(error).__name__}: {error}\n"
            "Put its module in the working folder, or on PYTHONPATH."
        ) from error
    if not callable(found):
        raise OptionError(f"--preprocess {name} is not a function.")
    function: UserFunction = found
    return function


def source_of(name: str) -> bytes:
    """The text of the function's module, by which an edit is noticed. Empty if there is none."""
    import_function(name)
    with suppress(OSError, TypeError):
        return inspect.getsource(sys.modules[name.partition(":")[0]]).encode()
    return b""
