import csv
import io

import pytest

from shardprep.errors import SourceError

ROWS = [
    ["who?", "Ann, of course", 'a "quote"'],
    ['"where"', "two lines,\n\nand a\ttab", "é; ü"],
    ["when", "now", "never"],
]


def written(rows, **dialect):
    csv.writer(file := io.StringIO(), **dialect).writerows(rows)
    return file.getvalue()


@pytest.mark.parametrize("delimiter", ",;|")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize(
    "header", [["anchor", "positive", "negative"], ["sent0", "sent1", "hard_neg"]]
)
def test_what_a_csv_writer_wrote_comes_back(read, header, delimiter, quoting):
    found = read(written([header, *ROWS], delimiter=delimiter, quoting=quoting), shard_size=1)
    assert (found.rows, found.problems, found.counts) == (ROWS, {}, {})


def test_a_bad_row_is_rejected_by_its_line_in_the_file(read):
    text = 'Title\nneg,query,pos\nn,q,"a\nb"\nn,q,p,x\nn,q,\nn,"q"!,p\nn,last,p\n'
    found = read(text)
    assert (found.rows, found.numbers) == ([["q", "a\nb", "n"], ["last", "p", "n"]], [0, 4])
    assert list(found.problems) == [5, 6, 7]
    assert "4 cells where the header has 3" in found.problems[5]


def test_rows_between_stray_quotes_are_not_merged(read):
    found = read('query,pos,neg\nq1,"p1,n1\nq2,p2",n2\nq3,"One, two\nthree, four",n3\n')
    assert found.rows == [["q3", "One, two\nthree, four", "n3"]]
    assert "down to line 3, this could be one row" in found.problems[2]


def test_ids_and_their_texts_may_all_be_csv(read):
    found = read(
        "qid;pos_id;neg_id\n1;7;8\n1;7;9\n",
        queries='qid,query\n1,"who, then?"\n',
        collection='title,text,id\nT,"a\nb",7\nU,c,8\n',
    )
    assert found.rows == [["who, then?", "T | a\nb", "U | c"]]
    assert list(found.problems) == [3]


@pytest.mark.parametrize("order", [1, -1])
def test_an_id_in_csv_may_hold_quotes(read, order):
    collection = [["id", "text"], *([f'{size}" vinyl', f"size {size}"] for size in range(20))]
    found = read(
        [[1, '7" vinyl', '12" vinyl']],
        queries="1\twhich?\n",
        collection=written(row[::order] for row in collection),
    )
    assert found.rows == [["which?", "size 7", "size 12"]]


def test_csv_needs_its_header(read):
    with pytest.raises(SourceError, match="add a header"):
        read(written(ROWS[::2]))
