"""Outputs that only a disk can take."""

import numpy as np
import pytest

import shardprep

PIXELS = np.zeros((3, 2, 2), np.uint8)


@pytest.mark.parametrize(
    "write",
    [
        lambda url: shardprep.write_image(PIXELS, f"{url}/a.png"),
        lambda url: shardprep.write_shape_files("dataset", url),
        lambda url: shardprep.open("dataset", cache_dir=url),
    ],
)
def test_a_url_is_refused_rather_than_taken_for_a_folder(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(shardprep.OptionError, match="must be on a disk"):
        write("memory://results")
    assert not list(tmp_path.iterdir())


def test_the_home_and_a_file_url_lead_where_they_do_for_a_dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    shardprep.write_image(PIXELS, "~/a.png")
    shardprep.write_image(PIXELS, (tmp_path / "b.png").as_uri())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.png", "b.png"]
