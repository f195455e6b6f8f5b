import pytest

from tests.commands import prep
from tests.corpora import write_photos


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    """A folder with `photos`: six good ones, an empty one and a note."""
    home = tmp_path_factory.mktemp("cli")
    write_photos(home / "photos", 6)
    (home / "photos/empty.jpg").touch()
    (home / "photos/notes.md").write_text("taken in spring")
    return home


@pytest.fixture(scope="session")
def first_run(home):
    """The command that made `out` of `photos`."""
    return prep("naflex", "photos", "-o", "out", "--workers", 1, cwd=home)
