"""Paths and URLs as text: joining and splitting them, and keeping credentials out of messages."""

import os
import posixpath
import re
import urllib.parse
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from shardprep.errors import OptionError, ShardprepError

_WEB = ("http://", "https://")
# A password may hold a slash, but digits before one are a port. Only on the web is a name
# without a password a secret: in abfs://container@account it is part of the place.
_LOGIN = re.compile(r"(?<=://)[^/:\s]*:(?!\d+/|:)(?:[^/]*|[^@\s]*)(?=@)")
_WEB_LOGIN = re.compile(r"(?:(?<=http://)|(?<=https://))[^/\s]+(?=@)")
_QUERY = re.compile(r"(?<=\w\?)(?:(?!::)[^\s'\"])+|(?<=/\?)(?:(?!::)[^\s'\"])+")
_SECRETS = (_LOGIN, _WEB_LOGIN, _QUERY)
_SCHEME = re.compile(r"(?:\w+::)*[A-Za-z][\w+.-]*://")


def is_url(path: str) -> bool:
    """Return whether fsspec is needed to reach it. `file://` starts a local path."""
    return "://" in path and not path.startswith("file://") and bool(_SCHEME.match(path))


def is_web(url: str) -> bool:
    return url.startswith(_WEB)


def local_path(path: str) -> str:
    """Turn a `file://` URL into a path, and leave anything else as it is."""
    if not path.startswith("file://"):
        return path
    path = path.removeprefix("file://")  # fsspec leaves these unescaped, and pathlib does not.
    return path if os.path.lexists(path) else urllib.parse.unquote(path)


def disk_path(option: str, location: str | os.PathLike[str]) -> str:
    """Return an option's path, and refuse a URL, which would make a folder named `s3:`."""
    if is_url(text := os.fspath(location)):
        raise OptionError(f"{option} must be on a disk, not at {redact(text)}.")
    return os.path.expanduser(local_path(text))


def join_path(root: str, path: str) -> str:
    """Join as `os.path.join` does, so a URL or an absolute path stands for itself."""
    if "://" not in path and "://" not in root:
        return os.path.join(root, path)
    if is_url(path) or path.startswith("file://"):
        return local_path(path)
    if is_url(root) and not path.startswith("/"):
        return _resolve(root, path)
    return os.path.join(local_path(root), path)


def parent_path(path: str) -> str:
    """Return the folder of a path or URL. As with `os.path.dirname`, a bare name has none."""
    if not is_url(path):
        return os.path.dirname(local_path(path))
    start, inner, query, chain = _split(path)
    return start + posixpath.dirname(inner) + query + chain


def join(url: str, name: str) -> str:
    """Append a name, as it is, to the path of `url`."""
    if not name:
        return url
    first, chained, rest = url.partition("::")
    if chained and "://" not in first:  # As in simplecache::s3://bucket, where the path is last.
        return first + chained + join(rest, name)
    path, mark, query = first.partition("?") if first.startswith(_WEB) else (first, "", "")
    slash = "/" if path and not path.endswith("/") else ""
    return path + slash + name + mark + query + chained + rest


def split_server(url: str) -> tuple[str, str]:
    """Return the URL of the server or the bucket, and the name that `join` adds to it."""
    start, path, query, chain = _split(url)
    if "?versionId=" in path:  # s3fs heeds it only if it sees it when it connects.
        return url, ""
    return start + chain, path + query


def base_name(path: str) -> str:
    """Return the last part of a path, or of a URL's path."""
    if not is_url(path):
        return os.path.basename(local_path(path))
    name = posixpath.basename(_split(path)[1])
    return urllib.parse.unquote(name) if is_web(path) else name


def extension(path: str) -> str:
    found = re.search(r"(\.\w{1,8}){1,2}$", base_name(path))
    return found[0] if found else ""


def redact(text: str) -> str:
    """Return the text without the logins and queries of the URLs in it."""
    for pattern in _SECRETS:
        text = pattern.sub("***", text)
    return text


def redact_quotes(text: str, url: str) -> str:
    """Redact a library's message, which may also quote pieces of the secrets in `url`."""
    text = redact(text)
    for secret in (found for pattern in _SECRETS for found in pattern.findall(url)):
        # Shorter pieces would blot out ordinary words and numbers.
        pieces = [secret, *(piece for piece in re.split("[/:@&=]", secret) if len(piece) > 5)]
        for piece in pieces:
            text = text.replace(piece, "***").replace(urllib.parse.unquote(piece), "***")
    return text


def hide_secrets(text: str, paths: Iterable[Any]) -> str:
    """Return a message without the logins and queries of those paths that are URLs."""
    for path in map(str, paths):
        if is_url(path) and redact(path) != path:
            text = redact_quotes(text, path)
    return text


@contextmanager
def hiding_secrets(*paths: Any) -> Iterator[None]:
    """Apply `hide_secrets` to the message of any of our errors that leaves the block."""
    try:
        yield
    except ShardprepError as error:
        error.args = (hide_secrets(str(error), paths),)
        raise


def _split(url: str) -> tuple[str, str, str, str]:
    """Return what precedes the path, the path, a web URL's query, and the rest of a chain."""
    scheme = _SCHEME.match(url)
    assert scheme
    at, login = scheme.end(), _LOGIN.match(url, scheme.end())
    inner, chained, rest = url[at:].partition("::")
    if chained and not is_web(url):  # As in zip://a.jpg::all.zip.
        return url[:at], inner, "", chained + rest
    after_login = login.end() if login else at
    place, mark, query = (url, "", "")
    if scheme[0].endswith(_WEB):
        place, mark, query = url[after_login:].partition("?")
        place = url[:after_login] + place
    host, _, path = place[after_login:].partition("/")
    return f"{place[:after_login]}{host}/", path, mark + query, ""


def _resolve(url: str, relative: str) -> str:
    """Follow a relative path from a folder's URL, as servers know nothing of `..`."""
    start, path, query, chain = _split(url)
    steps = path.removesuffix("/").split("/") if path else []
    for step in (urllib.parse.quote(os.fsencode(relative)) if is_web(url) else relative).split("/"):
        if step == "..":
            del steps[-1:]
        elif step != ".":
            steps.append(step)
    return start + "/".join(steps) + query + chain
