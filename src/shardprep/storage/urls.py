"""Naming files under a URL, and keeping its credentials out of messages."""

import posixpath
import re
import urllib.parse

_WEB = ("http://", "https://")
# A password may hold a slash, but digits before one are a port. Only on the web is a name
# without a password a secret: in abfs://container@account it is part of the place.
_LOGIN = re.compile(r"(?<=://)[^/:\s]*:(?!\d+/|:)(?:[^/]*|[^@\s]*)(?=@)")
_WEB_LOGIN = re.compile(r"(?:(?<=http://)|(?<=https://))[^/\s]+(?=@)")
_QUERY = re.compile(r"(?<=\w\?)(?:(?!::)[^\s'\"])+|(?<=/\?)(?:(?!::)[^\s'\"])+")
_SECRETS = (_LOGIN, _WEB_LOGIN, _QUERY)


def join(url: str, name: str) -> str:
    """The URL of a file in the folder at `url`."""
    if not name:
        return url
    first, chained, rest = url.partition("::")
    if chained and "://" not in first:  # As in simplecache::s3://bucket, where the path is last.
        return first + chained + join(rest, name)
    path, mark, query = first.partition("?") if first.startswith(_WEB) else (first, "", "")
    return posixpath.join(path, name) + mark + query + chained + rest


def redact(text: str) -> str:
    """The text without the logins and queries of the URLs in it."""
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
