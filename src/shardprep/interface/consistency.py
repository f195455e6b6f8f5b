"""Stored values that pass their checksums, but do not fit together."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from shardprep.errors import DamagedDataError, ShardprepError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

TRIPS = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


class InconsistentError(DamagedDataError):
    """The message is the fault alone: whoever catches it knows the dataset and the sample."""


def require(holds: object, fault: str) -> None:
    if not holds:
        raise InconsistentError(fault)


def blames_data(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For code that only stored values can trip. It must not call a user's, whose bug is theirs."""

    @functools.wraps(function)
    def blaming(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        try:
            return function(*arguments, **keywords)
        except ShardprepError:
            raise
        except TRIPS as error:
            raise InconsistentError(f"{type(error).__name__}: {error!s:.200}") from error

    return blaming
