import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardprep.errors import SourceError

BODY = "a,a.png,0.5,cat\nb,b.png,2.25,dog\n"
HEADER = "id,image_path,score,Label\n"
CSV = HEADER + BODY
FIELDS = [
    {"id": "a", "image_path": "a.png", "score": 0.5, "Label": "cat"},
    {"id": "b", "image_path": "b.png", "score": 2.25, "Label": "dog"},
]
TWINS = {
    "clean": CSV,
    "semicolons and decimal commas": CSV.replace(",", ";").replace("5;", "5 ;").replace("0.", "0,"),
    "tabs": CSV.replace(",", "\t"),
    "pipes": CSV.replace(",", "|"),
    "blanks after commas": CSV.replace(",", ", "),
    "excel unicode text": CSV.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "cr endings": CSV.replace("\n", "\r"),
    "sep line": "sep=;\n" + CSV.replace(",", ";"),
    "titles": 'My "best images; 2024\nphotos.csv,,,\n\n' + CSV,
    "title in brackets": "[2024] images\n" + CSV,
    "title that names a column": "Image path\n" + CSV,
    "title that lists the columns": "Columns: id, image_path, score, Label\n" + CSV,
    "header as a comment": "# " + CSV,
    "spelled loosely": " ID ,Image-Path ,SCORE,Label\n" + BODY,
    "empty rows": CSV.replace("\n", "\n,,,\n\n"),
    "empty last column": CSV.replace("\n", ",\n"),
    "delimiter after the header only": HEADER.replace("\n", ",\n") + BODY,
    "joined files": CSV.replace("cat\n", "cat\n\ufeff" + HEADER),
    "code fence": f"```csv\n{CSV}```\n",
}


@pytest.mark.parametrize("twin", TWINS)
def test_a_table_saved_another_way_gives_the_clean_result(fields, twin):
    assert fields(TWINS[twin]) == FIELDS


@given(
    captions=st.lists(st.text('ab ,;|"\n\u2028é').map("<{}>".format), min_size=1, max_size=5),
    delimiter=st.sampled_from(",;|\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    names=st.permutations(["image_path", "caption", "id"]),
)
def test_what_the_csv_module_writes_comes_back(fields, captions, delimiter, quoting, names):
    written = [{"image_path": "a.png", "caption": caption, "id": "007"} for caption in captions]
    text = io.StringIO()
    writer = csv.DictWriter(text, names, delimiter=delimiter, quoting=quoting)
    writer.writeheader()
    writer.writerows(written)
    assert fields(text.getvalue()) == written


def test_numbers_count_bad_rows_and_lines_count_everything(rows):
    found = rows('title\n\nimage_path,c\na.png,"x\n\ny"\n\nb.png\n,z\nc.png,1,2\nd.png,\n')
    assert [(row.number, row.line) for row in found] == [(0, 4), (1, 8), (2, 9), (3, 10), (4, 11)]
    assert found[0].fields["c"] == "x\n\ny"
    assert found[1].problem.startswith("1 cell where the header has 2")
    assert found[2].problem == "no value for image_path"
    assert found[3].problem.startswith("3 cells where the header has 2")
    assert found[4].problem is None


def test_only_known_columns_are_absent_when_empty(fields):
    assert fields("image_path,id,score,c\na.png, ,,\n") == [{"image_path": "a.png", "c": ""}]


def test_unnamed_and_database_columns_are_kept_apart(fields):
    assert fields(",image_path,_id\n0,a.png,x\n") == [
        {"column 1": "0", "image_path": "a.png", "_id": "x"}
    ]


def test_a_single_column_is_never_split(fields):
    assert fields('image_path\na,b.png\n"c;d.png"\n') == [
        {"image_path": "a,b.png"},
        {"image_path": "c;d.png"},
    ]


@pytest.mark.parametrize("value", ["image path", "image_path"])
def test_a_value_that_names_a_column_is_not_a_header(fields, value):
    assert fields(f"image_path,c\na.png,{value}\n") == [{"image_path": "a.png", "c": value}]


@pytest.mark.parametrize("opened", ['"open', '"open, still', '"closed" early'])
@pytest.mark.parametrize("later", ["plain", '"quoted, cell"', '""', '12"', '"two\nlines"'])
@pytest.mark.parametrize("between", [0, 1])
def test_a_stray_quote_costs_only_its_row(rows, opened, later, between):
    bad, *rest = rows(
        f"image_path,c\na.png,{opened}\n" + "b.png,x\n" * between + f"c.png,{later}\nd.png,y\n"
    )
    assert "quote" in bad.problem
    assert [row.problem for row in rest] == [None] * (between + 2)
    assert [row.fields["image_path"] for row in rest] == ["b.png"] * between + ["c.png", "d.png"]


def test_an_unclosed_quote_far_from_the_end_costs_only_its_row(rows):
    found = rows('image_path,c\na.png,"open\n' + f"b.png,{'x' * 1000}\n" * 1500)
    assert [bool(row.problem) for row in found] == [True] + [False] * 1500


def test_stray_quotes_and_separators_in_tsv_are_text(fields):
    captions = ['"open', "a\rb\u2028c", '12"', '"Hi" she said', '"again']
    found = fields("image_path\tc\n" + "".join(f"a\t{caption}\n" for caption in captions))
    assert [row["c"] for row in found] == captions


def test_invalid_bytes_cost_their_row_until_the_encoding_is_given(rows, fields):
    content = 'image_path,c\na.png,"x\ncafé"\nb.png,y\n'.encode("cp1252")
    bad, good = rows(content)
    assert "--encoding" in bad.problem
    assert good == (1, 4, {"image_path": "b.png", "c": "y"}, None)
    assert fields(content, encoding="cp1252")[0]["c"] == "x\ncafé"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\ufeff\n \n", "is empty"),
        (HEADER, "has no rows"),
        ("Title\nfile;label\na.png;cat\n", '"image_path"; line 2 has "file", "label". Rename'),
        ("a.png,0.5\n", 'line 1 has "a.png", "0.5"'),
        ("image_path,Image Path\na,b\n", "line 1: columns 1 .* and 2 .* same name"),
        ("image_path,c,c\na,b,c\n", "columns 2 .* and 3"),
        ("image_path,a;image_path\nx,y;z\n", "commas .* or at semicolons .*sep="),
        ("a.png,cat\nimage_path,c\nz.png,dog\n", "line 1: .* title or a row"),
        (CSV + "id,image_path,width,Label\n", "line 4: a second header"),
        (CSV + "image_path,id,score,Label\n", "line 4: a second header"),
        ('image_path,c\ra.png,"x\ny"\r', "both CR and LF"),
        (b"image_path,caf\xe9\na,b\n", "line 1: .*--encoding"),
    ],
)
def test_a_fault_in_the_whole_table_is_refused_with_its_place(rows, content, message):
    with pytest.raises(SourceError, match=f"table.txt.*{message}"):
        rows(content)


def test_a_sep_line_settles_a_header_with_two_readings(fields):
    assert fields("sep=;\nimage_path,a;image_path\nx,y;z\n") == [
        {"image_path,a": "x,y", "image_path": "z"}
    ]
