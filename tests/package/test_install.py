"""The package as users get it: in an environment of its own, with no extra, far from here."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import shardprep
from shardprep.interface.options import flag
from tests.recipes.examples import EXAMPLES

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
READ = """
import json, sys, shardprep, shardprep.kernels
assert shardprep.__file__.startswith(sys.prefix) and shardprep.kernels.native
print(json.dumps([sum(len(ids) for ids, _ in shardprep.loader(out, shuffle=True, with_ids=True))
                  for out in sys.argv[1:]]))
"""


def run(*command, cwd, status=0):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(
        list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("install")
    run(sys.executable, "-m", "venv", "env", cwd=home)
    return home


@pytest.fixture(scope="module")
def wheel(home):
    """Built from the source distribution of what is committed, so that is checked too."""
    run("git", "clone", "--quiet", ROOT, "clone", cwd=home)
    run(sys.executable, "-m", "build", "--outdir", "dist", "clone", cwd=home)
    (wheel,) = (home / "dist").glob("*.whl")
    return wheel


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, home, wheel):
    pip = (home / "env/bin/pip", "--quiet")
    run(*pip, "uninstall", "--yes", "shardprep", cwd=home)
    package = wheel if request.param == "wheel" else f"git+{(home / 'clone').as_uri()}"
    run(*pip, "install", "--constraint", ROOT / "scripts/requirements-dev.txt", package, cwd=home)
    return home / "env/bin"


def flags_of(recipe):
    default = type(recipe)()
    for name, value in vars(recipe).items():
        if value != getattr(default, name):
            yield from [flag(name)] if value is True else [flag(name), value]


def test_the_wheel_has_its_licence_and_types_and_suits_later_pythons(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert "shardprep/py.typed" in names
    assert any(name.endswith("dist-info/licenses/LICENSE") for name in names)
    assert {name.split("/")[0] for name in names} == {
        "shardprep",
        f"shardprep-{shardprep.__version__}.dist-info",
    }
    assert "-cp311-abi3-" in wheel.name


def test_every_recipe_runs_and_gives_what_the_checkout_gives(installed, tmp_path):
    samples = []
    for name, example in EXAMPLES.items():
        (root := tmp_path / name).mkdir()
        recipe, source = example(root)
        samples.append(shardprep.prepare(recipe, source, root / "expected").samples)
        run(installed / "prep", name, source, "-o", "out", *flags_of(recipe), cwd=root)
        # Not the whole manifest, which lists the extras' libraries too.
        own, expected = (shardprep.info(root / each)["fingerprint"] for each in ("out", "expected"))
        assert own == expected
        run(installed / "prep", "show", "out", "-o", "page.html", cwd=root)
    outs = [f"{name}/out" for name in EXAMPLES]
    assert json.loads(run(installed / "python", "-c", READ, *outs, cwd=tmp_path).stdout) == samples


def test_a_missing_extra_gives_its_install_command(installed, tmp_path, bucket):
    import kaldiio
    import numpy as np
    import pillow_heif
    import pyarrow.parquet

    from tests.corpora import picture

    for kind in ("heif", "pdf"):
        (tmp_path / kind).mkdir()
    pillow_heif.from_pillow(picture(0, (32, 32))).save(tmp_path / "heif/a.heic")
    picture(0, (32, 32)).save(tmp_path / "pdf/a.pdf")
    kaldiio.save_ark(str(tmp_path / "a.ark"), {"a": np.ones((2, 2), np.float32)})
    columns = {name: ["text"] for name in ("query", "positive", "negative")}
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "a.parquet")
    _, frames = EXAMPLES["patches"](tmp_path)
    commands = {
        "heif": ["naflex", "heif"],
        "pdf": ["docs", "pdf"],
        "kaldi": ["speech", "--data", "a.ark,feats,kaldi_ark"],
        "parquet": ["triples", "a.parquet"],
        "ray": ["patches", frames, "--engine", "ray"],
        "s3": ["naflex", bucket],
    }
    for extra, arguments in commands.items():
        command = [installed / "prep", *arguments, "-o", f"out-{extra}"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode in (1, 2)
        assert f"pip install 'shardprep[{extra}]'" in result.stderr
        assert "Traceback" not in result.stderr
    code = "import shardprep; shardprep.PatchDataModule"
    assert (
        "shardprep[lightning]"
        in run(installed / "python", "-c", code, cwd=tmp_path, status=1).stderr
    )
