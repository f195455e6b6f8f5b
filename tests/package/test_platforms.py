import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
FAST = {"cykooz.resizer", "isal", "simplejpeg"}


@pytest.mark.parametrize(
    ("system", "machine", "with_wheels"),
    [
        ("linux", "x86_64", FAST),
        ("linux", "aarch64", FAST - {"cykooz.resizer"}),
        ("linux", "ppc64le", set()),
        ("darwin", "arm64", FAST),
        ("darwin", "x86_64", FAST),
    ],
)
def test_a_fast_library_is_required_only_where_it_has_wheels(system, machine, with_wheels):
    platform = {"sys_platform": system, "platform_machine": machine}
    marked = [each for each in map(Requirement, PROJECT["dependencies"]) if each.marker]
    assert {each.name for each in marked if each.marker.evaluate(platform)} == with_wheels
