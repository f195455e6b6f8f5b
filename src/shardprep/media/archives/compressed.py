"""A compressed tar has no offsets to read by, so it is refused."""

import re
import shlex

_PROGRAMS = {
    b"\x1f\x8b\x08": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\xfd7zXZ\0": "xz",
    b"BZh": "bzip2",
    b"\x04\x22\x4d\x18": "lz4",
}
EXTENSION = re.compile(r"\.(tar(\.(gz|zstd?|xz|bz2|lz4))?|tgz|tzst|txz|tbz2?)$", re.IGNORECASE)


def why_compressed(name: str, head: bytes) -> str | None:
    """The reason to refuse a file that starts with `head`, with the command that cures it."""
    program = next((each for start, each in _PROGRAMS.items() if head.startswith(start)), None)
    if program is None or head[257:262] == b"ustar":
        return None
    plain = EXTENSION.sub("", name) + ".tar"
    if plain.lower() == name.lower():
        plain = plain.removesuffix(".tar") + "-plain.tar"
    return (
        "a compressed tar cannot be read by offset; "
        f"replace it with the result of: {program} -dc < {shlex.quote(name)} > {shlex.quote(plain)}"
    )
