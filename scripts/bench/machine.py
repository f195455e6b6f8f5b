"""The hardware and libraries that a figure belongs to."""

import os
import platform
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path

_LIBRARIES = (
    "shardprep",
    "torch",
    "numpy",
    "pillow",
    "simplejpeg",
    "cykooz.resizer",
    "soundfile",
    "xxhash",
    "zstandard",
    "tokenizers",
    "transformers",
)


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def describe_machine() -> dict[str, str]:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    facts = {
        "processor": _processor(),
        "cores": str(usable_cores()),
        "memory": f"{memory / 2**30:.0f} GiB",
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
    }
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            facts[library] = metadata.version(library)
    return facts


def _processor() -> str:
    with suppress(OSError):
        if match := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return match[1]
    return platform.processor() or platform.machine()


def require_kernels() -> None:
    """The fallbacks give the same results, so only the figures would show that they ran."""
    from shardprep.read import direct

    if not direct.is_available():
        raise SystemExit("error: shardprep's kernels were not built.\nInstall a C compiler.")
