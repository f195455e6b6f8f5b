"""What defining a recipe's class does: it becomes known by its name, and a frozen dataclass."""

import dataclasses
from abc import ABCMeta
from contextlib import nullcontext
from functools import cached_property
from typing import Any

from shardprep.errors import OptionError

_DEFINED: list["RecipeType"] = []


class RecipeType(ABCMeta):
    """A class becomes a dataclass at its first use, so that a decorator can still come before.

    Nothing is checked when a class is made, as cloudpickle makes one empty and fills it later.
    """

    def __init__(cls, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        for base in cls.__bases__:
            if isinstance(base, RecipeType):
                option_fields(base)
        for member in vars(cls).values():
            # Python 3.11 gives each a lock, with which the class could not be sent to workers.
            if isinstance(member, cached_property) and "lock" in vars(member):
                vars(member)["lock"] = nullcontext()
        _DEFINED.append(cls)

    def __setattr__(cls, name: str, value: Any) -> None:
        # The decorator sets this first. Its own error would not say that it can simply go.
        if name == "__dataclass_params__" and not getattr(value, "frozen", True):
            raise OptionError(
                f"{cls.__name__} has a @dataclass that is not frozen.\n"
                "Remove the decorator: a recipe needs none."
            )
        super().__setattr__(name, value)


def option_fields(kind: Any) -> tuple[dataclasses.Field[Any], ...]:
    """The options of a recipe's class, with or without a decorator."""
    if "__dataclass_fields__" not in vars(kind):
        if "__init__" in vars(kind):
            raise OptionError(
                f"{kind.__name__} has an __init__, which would hide its options.\n"
                "Declare each as a field, such as `size: int = 224`, and check it in __post_init__."
            )
        try:
            dataclasses.dataclass(frozen=True, kw_only=True)(kind)
        except ValueError as error:
            raise OptionError(f"{kind.__name__}: {error}.") from error
    return dataclasses.fields(kind)


def defined_recipes() -> dict[str, Any]:
    """This program's recipes by name. The latest definition wins, as a notebook's cell does."""
    named = ((getattr(kind, "name", None), kind) for kind in _DEFINED)
    return {name: kind for name, kind in named if isinstance(name, str)}
