import gzip
import os

import pytest

from shardprep.errors import OptionError, SourceError

ROWS = [["who?", "Zoë did.", "Not, he."], ["où", " 東京 ", "[PAD]"], ["[a]", "1999", "[b]"]]
TSV = "".join("\t".join(row) + "\n" for row in ROWS)
HEADER = "query\tpositive\tnegative\n"
GOOD = "q\tp\tn\n"
TWINS = {
    "clean": TSV,
    "byte-order mark": "\ufeff" + TSV,
    "utf-16": TSV.replace("\n", "\r\n").encode("utf-16"),
    "crlf": TSV.replace("\n", "\r\n"),
    "cr": TSV.replace("\n", "\r"),
    "blank lines": "\n" + TSV.replace("\n", "\n\n \n\t\t\n"),
    "no final newline": TSV[:-1],
    "ctrl-z": TSV + "\x1a",
    "compressed utf-16": gzip.compress(TSV.encode("utf-16")),
    "header": HEADER + TSV,
    "header spelled loosely": '"Anchor"\t Positive-Passage\tHARD_NEG \n' + TSV,
    "header with order alone": "sentence1\tsentence2\tsentence3\n" + TSV,
    "titles": "My triples\nexported\ttoday\t\n\n" + HEADER + TSV,
    "joined files": HEADER + TSV.replace("he.\n", "he.\n\ufeff" + HEADER),
    "other order": "neg\t\tquery\tpos\n" + "".join(f"{n}\t0\t{q}\t{p}\n" for q, p, n in ROWS),
}


@pytest.mark.parametrize("twin", TWINS)
def test_a_file_saved_another_way_gives_the_clean_result(read, twin):
    found = read(TWINS[twin])
    assert (found.rows, found.numbers, found.problems) == (ROWS, [0, 1, 2], {})
    assert (found.nway, found.scored, found.warnings) == (2, False, [])


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("q\tp\tn\tx", "expected 3 tab-separated fields, found 4"),
        ("q\tp\tn\t", "found 4"),
        ("q\tp", "found 2"),
        ("\tp\tn", "the query is empty"),
        ("q\t\tn", "the positive is empty"),
        ("q\tp\t\r", "the negative is empty"),
        ("1\t-2\t3", "--queries and --collection"),
        ("q\tcaf\udce9\tn", "0xE9 is not valid"),
        ('q\t"a\tb"\tn', "--unquote"),
    ],
)
def test_a_bad_row_is_rejected_by_its_line_and_keeps_its_number(read, line, reason):
    found = read(f"{HEADER}{GOOD}\n{line}\n{GOOD}")
    assert (found.numbers, list(found.problems)) == ([0, 2], [4])
    assert reason in found.problems[4]


@pytest.mark.parametrize("text", [" ", '"open', '12"', "a\rb", "a\u2028b\x85c\x0b\x0c", "a\0b"])
def test_quotes_blanks_and_other_separators_are_text(read, text):
    found = read(f"{text}\tp\t{text}\n{GOOD}")
    assert (found.rows, found.counts) == ([[text, "p", text], ["q", "p", "n"]], {})


def test_csv_quoting_is_kept_and_counted_until_unquote_is_given(read):
    content = f'q\t"say ""hi"""\t"n"\n{GOOD}'
    kept, undone = read(content), read(content + 'q\t"a\tb"\t"open\n', unquote=True)
    assert (kept.rows[0], kept.counts) == (["q", '"say ""hi"""', '"n"'], {"quoted": 1})
    assert undone.rows == [["q", 'say "hi"', "n"], ["q", "p", "n"], ["q", "a\tb", '"open']]
    assert not undone.counts


@pytest.mark.parametrize("codec", ["latin-1", "cp1252"])
def test_doubly_encoded_text_is_kept_and_counted_by_row(read, codec):
    twice = ["café".encode().decode(codec), "it\u2019s".encode().decode(codec)]
    honest = "Spaß\u201c\tcafé\xa0»\tSÃO"
    found = read(f"q\t{twice[0]}\t{twice[1]}\n{honest}\n{twice[1]}\tp\tn\n")
    assert (found.rows[0][1:], found.counts) == (twice, {"doubly_encoded": 2})


def test_another_encoding_is_read_once_it_is_named(read, scan):
    content = f"{GOOD}café\tp\tn\n".encode("cp1252") + b"\x81\tp\tn\n"
    assert "--encoding" in read(content).problems[2]
    found = read(content, encoding="cp1252")
    assert found.rows[1][0] == "café"
    assert scan(content, encoding="cp1252").survey.sequential
    assert "0x81" in found.problems[3]


def test_more_negatives_are_read_when_nway_or_a_header_says_so(read):
    row, header = "q\tp\tm\tn\n", "query\tpositive\tnegative_10\tnegative_9\n"
    assert read(row, nway=3).rows == [["q", "p", "m", "n"]]
    assert read(header + row).rows == [["q", "p", "n", "m"]]
    cut = read(header + row, nway=2)
    assert (cut.rows, cut.counts) == ([["q", "p", "n"]], {"cut_passages": 1})


def test_columns_choose_among_a_header_and_unused_ones_are_named(read):
    assert read("a\tb\tc\td\nw\tx\ty\tz\n", columns=["D", "a", "b"]).rows == [["z", "w", "x"]]
    [warning] = read("query\tpos\tneg\torigin\nq\tp\tn\tweb\n").warnings
    assert '"origin"' in warning


def test_fields_that_only_look_like_ids_get_a_warning(read):
    found = read("q1\tD12\tD7\nq2\tD3\tD9\n")
    assert len(found.rows) == 2
    assert "--collection" in found.warnings[0]


def test_a_rows_weight_counts_the_bytes_of_its_texts(scan):
    [wide], [narrow] = (scan(f"{text}\t{text}\t{text}\n").inputs for text in ("é" * 22, "e" * 44))
    assert wide.weight == narrow.weight == 2 * 3 * (4 + 10)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\ufeff\n", "is empty"),
        (HEADER, "has no rows"),
        ("1\t2\t3\n-4\t5\t6\n", "line 1: .*--queries and --collection"),
        ("1\t2\t3\t4\n", "--queries and --collection"),
        ("qid\tpos_id\tneg_id\nq\ta\tb\n", "--queries and --collection"),
        ("q\tp\tm\tn\n" * 3, "line 1: .*--nway 3"),
        ("q\tp\tn\t\n", "Remove the tabs"),
        ("query\tnegative\nq\tn\n", "line 1: .*positive.*--columns"),
        ("query\tpos\tneg\tneg\nq\tp\tm\tn\n", 'two columns are named "neg"'),
        ("q,p,n\n", "no tab"),
        ("caf\udce9\tp\tn\n", "line 1: .*--encoding"),
    ],
)
def test_a_fault_in_the_whole_file_is_refused_with_its_place(read, content, message):
    with pytest.raises(SourceError, match=f"triples.*{message}"):
        read(content)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"queries": "1\tq\n"}, "--queries needs --collection"),
        ({"columns": ["a", "a"]}, "two or more"),
        ({"columns": ["a", "b", "c"]}, "needs a header"),
        ({"encoding": "klingon"}, "--encoding"),
    ],
)
def test_options_that_cannot_work_are_refused(read, options, message):
    with pytest.raises(OptionError, match=message):
        read(GOOD, **options)


def test_what_is_not_a_file_is_refused(read, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    for name, message in {"gone": "does not exist", "": "holds no table", "fifo": "a pipe"}.items():
        with pytest.raises(SourceError, match=message):
            read(tmp_path / name)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    "row",
    [
        "query {0}\tpositive {0}\tnegative {0}\n",
        "query{0}\tdoc1\tdoc2\n",
        "text {0}\ttext 8\ttext 9\n",
    ],
)
def test_rows_that_sound_like_a_header_are_rows(read, row, count):
    assert len(read("".join(map(row.format, range(count)))).rows) == count


@pytest.mark.parametrize("above", [1, 1500])  # Among the sniffed rows, and past them.
@pytest.mark.parametrize("delimiter", ["\t", ","])
@pytest.mark.parametrize(
    ("first", "second", "columns"),
    [
        ("query pos neg", "query neg pos", None),
        ("query pos neg", "Anchor hard_negative Positive", None),
        ("neg query pos", "query pos neg", None),
        ("sent0 sent1 hard_neg", "sent0 hard_neg sent1", None),
        ("ask_this good bad", "AskThis bad good", ["ask_this", "good", "bad"]),
    ],
)
def test_a_second_header_in_another_order_is_refused_by_its_line(
    read, first, second, columns, delimiter, above
):
    text = "\n".join([first, *["who yes no"] * above, second, "who no yes"])
    with pytest.raises(SourceError, match=f"line {above + 2}: a second header .* same order"):
        read(text.replace(" ", delimiter), shard_size=40_000, columns=columns)


def test_a_header_in_another_order_is_refused_below_rows_that_have_none(read):
    with pytest.raises(SourceError, match=r"line 1501: a header .* same order"):
        read("who\tyes\tno\n" * 1500 + "query\tneg\tpos\n" + GOOD, shard_size=40_000)


def test_no_row_is_misfiled_below_a_second_header_with_more_columns(read):
    text = "query pos neg\nwho yes no\nid query pos neg\n7 who yes no\n"
    with pytest.raises(SourceError, match="line 3: a second header"):
        read(text.replace(" ", "\t"))
    assert list(read(text.replace(" ", ",")).problems) == [3, 4]


def test_a_row_with_some_of_the_names_of_columns_is_a_row(read):
    rows = [["query", "negative", "no"], ["what", "negative", "positive"]]
    assert read(HEADER + "\n".join(map("\t".join, rows))).rows == rows
