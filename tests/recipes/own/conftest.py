import pytest

from shardprep.interface import recipe as definition


@pytest.fixture(autouse=True)
def _forget_classes(monkeypatch):
    """The classes that a test defines are unknown to the next."""
    monkeypatch.setattr(definition, "_DEFINED", list(definition._DEFINED))


@pytest.fixture
def texts(tmp_path):
    folder = tmp_path / "texts"
    folder.mkdir()
    for name, text in {"a.txt": "one", "b.TXT": "", "c.txt": "three", "d.md": "no"}.items():
        (folder / name).write_text(text)
    return folder
