import pytest

from shardprep.sources.tables import read_rows


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    """Writes text or bytes exactly as given, to a file whose name says nothing of its format."""
    path = tmp_path_factory.mktemp("tables") / "table.txt"

    def write(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture(scope="module")
def rows(write):
    """Reads the content as an image manifest."""

    def rows(content, **options):
        known = {"required": ["image_path"], "optional": ["id", "score"], "numeric": ["score"]}
        return list(read_rows(write(content), **known | options))

    return rows


@pytest.fixture(scope="module")
def fields(rows):
    """The fields of a manifest that must have no bad row."""

    def fields(content, **options):
        found = rows(content, **options)
        assert [(row.number, row.problem) for row in found] == [
            (number, None) for number in range(len(found))
        ]
        return [row.fields for row in found]

    return fields
