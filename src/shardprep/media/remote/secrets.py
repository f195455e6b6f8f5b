"""Keeping the logins and queries of URLs out of messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from shardprep.errors import ShardprepError
from shardprep.storage.urls import is_url, redact, redact_quotes


def hide_secrets(text: str, paths: Iterable[Any]) -> str:
    """A message without the logins and queries of those paths that are URLs."""
    for path in map(str, paths):
        if is_url(path) and redact(path) != path:
            text = redact_quotes(text, path)
    return text


@contextmanager
def hiding_secrets(*paths: Any) -> Iterator[None]:
    try:
        yield
    except ShardprepError as error:
        error.args = (hide_secrets(str(error), paths),)
        raise
