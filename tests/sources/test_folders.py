import os

import pytest

from shardprep.interface import Survey
from tests.sources.listing import scan_folder


def scan(root, names=(), output=None):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    survey = Survey(output=output)
    inputs = scan_folder(str(root), lambda path: path.endswith(".jpg"), 1, survey)
    return {item.id: item.problem for item in inputs}, survey.passed_over


@pytest.mark.parametrize("sorted_at_once", [2, 100])
def test_order_is_that_of_the_sorted_relative_paths(tmp_path, monkeypatch, sorted_at_once):
    monkeypatch.setattr("shardprep.sources.folders._RUN", sorted_at_once)
    names = ["a/b.jpg", "a.jpg", "a-b/c.jpg", "a0.jpg", "B.jpg", "a/a/z.jpg", "é.jpg"]
    assert list(scan(tmp_path, names)[0]) == sorted(names)


def test_hidden_files_and_notes_are_counted_but_are_not_inputs(tmp_path):
    others = [".DS_Store", "._a.jpg", ".ipynb_checkpoints/a.jpg", "__MACOSX/a.jpg", "notes.txt"]
    assert scan(tmp_path, ["a.jpg", *others]) == ({"a.jpg": None}, 5)


def test_the_output_is_never_an_input(tmp_path):
    found, _ = scan(tmp_path, ["a.jpg", "out/b.jpg"], os.path.realpath(tmp_path / "out"))
    assert found == {"a.jpg": None}


def test_links_are_followed_but_not_in_circles(tmp_path):
    scan(tmp_path, ["in/sub/a.jpg", "elsewhere/b.jpg"])
    links = {
        "folder": "../elsewhere",
        "file.jpg": "../elsewhere/b.jpg",
        "sub/up": "..",
        "dangling.jpg": "nothing",
        "self.jpg": "self.jpg",
    }
    for name, target in links.items():
        (tmp_path / "in" / name).symlink_to(target)
    os.mkfifo(tmp_path / "in/pipe.jpg")
    assert scan(tmp_path / "in")[0] == {
        "dangling.jpg": "the link leads to nothing",
        "file.jpg": None,
        "folder/b.jpg": None,
        "pipe.jpg": "it is a folder or a device, not a file",
        "self.jpg": "the link leads in a circle",
        "sub/a.jpg": None,
    }
