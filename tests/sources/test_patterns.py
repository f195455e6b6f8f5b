import errno
import os
import re

import pytest

from shardprep.errors import ShardprepError
from shardprep.interface import Survey
from shardprep.sources.folders import list_matches


@pytest.fixture
def found(tmp_path, monkeypatch):
    """Root may read any folder, so the refusal is feigned."""
    for folder in ("a", "b", "b/deep", "lost+found", ".hidden"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "x.jpg").touch()

    def found(pattern, forbidden):
        def refusing(call, folder_of):
            def refuse(path, **options):
                if folder_of(os.path.normpath(path)) == str(tmp_path / forbidden):
                    raise PermissionError(errno.EACCES, "Permission denied", path)
                return call(path, **options)

            return refuse

        with monkeypatch.context() as patch:
            patch.setattr(os, "scandir", refusing(os.scandir, str))
            patch.setattr(os, "lstat", refusing(os.lstat, os.path.dirname))
            return [path for path, _ in list_matches(str(tmp_path), pattern, Survey())]

    return found


@pytest.mark.parametrize(
    ("pattern", "forbidden"),
    [
        ("*.jpg", ""),
        ("*/*.jpg", "b"),
        ("*/x.jpg", "b"),
        ("*/deep/*.jpg", "b"),
        ("{a,b}/*.jpg", "b"),
        ("**/*.jpg", "b/deep"),
    ],
)
def test_a_folder_that_a_pattern_cannot_search_fails_by_name(found, tmp_path, pattern, forbidden):
    message = f"^{re.escape(str(tmp_path / forbidden))}/? cannot be read: Permission"
    with pytest.raises(ShardprepError, match=message):
        found(pattern, forbidden)


@pytest.mark.parametrize("forbidden", ["b/deep", "lost+found", ".hidden"])
def test_a_folder_that_no_input_could_be_in_need_not_be_readable(found, forbidden):
    assert found("*/*.jpg", forbidden)[:2] == ["a/x.jpg", "b/x.jpg"]
    assert found("{a,gone}/*.jpg", forbidden) == ["a/x.jpg"]
