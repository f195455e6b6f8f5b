import gzip
import random

import pytest

from shardprep.errors import OptionError, SourceError
from shardprep.sources.tables import Line, read_lines

TEXT = "café\t1\n\n \t\n 日本 🙂 \n"
LINES = [Line(1, "café\t1", None), Line(4, " 日本 🙂 ", None)]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("codec", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_marked_encodings_and_line_endings_read_as_the_clean_file(write, codec, ending):
    assert list(read_lines(write(("\ufeff" + TEXT.replace("\n", ending)).encode(codec)))) == LINES


@pytest.mark.parametrize("text", [TEXT[:-1], TEXT + "\x1a", TEXT.replace(" 日", "\ufeff 日")])
def test_file_ends_and_joins_leave_no_trace(write, text):
    assert list(read_lines(write(text))) == LINES


@pytest.mark.parametrize("separator", "\r\x0b\x0c\x1c\x85\u2028\u2029\0")
def test_other_separators_are_text(write, separator):
    texts = [line.text for line in read_lines(write(f"a{separator}b\nc\n"))]
    assert texts == [f"a{separator}b", "c"]


@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_a_long_file_loses_nothing_between_reads(write, ending):
    texts = ["é" * 100_000, *(f"{number}{'🙂' * (number % 90)}" for number in range(22_000))]
    assert [line.text for line in read_lines(write(ending.join(texts)))] == texts


def test_invalid_bytes_cost_one_line_and_are_never_replaced(write):
    first, bad, last = read_lines(write(b"a\ncaf\xe9\n\xef\xbf\xbd"))
    assert (first, last) == (Line(1, "a", None), Line(3, "\ufffd", None))
    assert (bad.number, bad.text) == (2, r"caf\xe9")
    assert "0xE9" in bad.problem
    assert "--encoding" in bad.problem


def test_damaged_utf16_costs_only_the_damaged_lines(write):
    content = "\ufeffa\n\ud800\nb\nc".encode("utf-16-le", "surrogatepass")[:-1]
    assert [bool(line.problem) for line in read_lines(write(content))] == [False, True, False, True]


@pytest.mark.parametrize(
    ("codec", "option"),
    [
        ("cp1252", "cp1252"),
        ("utf-16-le", "utf-16"),
        ("utf-16-be", "UTF16"),
        ("utf-32-be", "utf-32"),
        ("utf-8-sig", "latin-1"),
    ],
)
def test_the_encoding_option_applies_unless_a_mark_says_otherwise(write, codec, option):
    assert list(read_lines(write("café\n".encode(codec)), option)) == [Line(1, "café", None)]


@pytest.mark.parametrize("name", ["klingon", "hex", "rot13", "idna", ""])
def test_an_unknown_encoding_is_an_option_error(write, name):
    with pytest.raises(OptionError, match="--encoding"):
        list(read_lines(write("a"), name))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"PK\x03\x04rest", "spreadsheet.*Export"),
        (b"PAR1\x15\x04", "Parquet"),
        (gzip.compress(gzip.compress(b"a\n")), "twice.*gzip.*Decompress"),
        (random.Random(0).randbytes(4000), "not a text file"),
        ("image_path\n".encode("utf-16-le"), "--encoding utf-16"),
    ],
    ids=["xlsx", "parquet", "gzip", "noise", "unmarked"],
)
def test_a_binary_file_is_refused_by_kind(write, content, message):
    with pytest.raises(SourceError, match=f"table.txt.*{message}"):
        list(read_lines(write(content)))


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    with pytest.raises(SourceError, match=r"gone\.csv does not exist"):
        list(read_lines(tmp_path / "gone.csv"))
    with pytest.raises(SourceError, match="is a folder"):
        list(read_lines(str(tmp_path)))


def test_other_failures_stay_os_errors(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(OSError, match="loop"):
        list(read_lines(tmp_path / "loop"))
