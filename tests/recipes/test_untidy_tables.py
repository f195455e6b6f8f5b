"""Every recipe that reads tables takes them as people really save them."""

import gzip

import pytest

import shardprep
from tests.codecs.audio.sounds import encode, noise
from tests.corpora import picture
from tests.recipes.docs.pages import small_recipe, write_tokenizer
from tests.recipes.in_process import encoded

MANIFEST = "image_path,text\nsub/0.png,read thé\nsub/1.png,page\nsub/0.png,five\n"
TRIPLES = "query,positive,negative\nread,thé,page\nis,five,total\npage,is,this\n"
TABLES = {
    "naflex": MANIFEST,
    "docs": MANIFEST,
    "triples": TRIPLES,
    "triples as tsv": TRIPLES.replace(",", "\t"),
    "speech": "a read thé\nb page\nc five\n",
}
SAVED = {
    "mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "blank lines": lambda text: text.replace("\n", "\n\n").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "semicolons": lambda text: text.replace(",", ";").encode(),
    "tabs": lambda text: text.replace(",", "\t").encode(),
    "backslashes": lambda text: text.replace("/", "\\").encode(),
    "header's case": lambda text: (
        text.replace("image_path", "Image_Path ").replace("query", "Query ").encode()
    ),
    "title": lambda text: (text if text[:2] == "a " else "Export of May\n" + text).encode(),
}


@pytest.fixture
def run(tmp_path):
    (tmp_path / "sub").mkdir()
    for number in range(2):
        picture(number).save(tmp_path / f"sub/{number}.png")
    tokenizer = write_tokenizer(tmp_path / "words", pad_token="</s>", mask_token="<unk>")

    def run(name, data, **options):
        (source := tmp_path / "table").write_bytes(data)
        if name == "speech":
            return encoded(shardprep.Speech(data=f"{source},text,text", **options), "")
        if name == "naflex":
            return encoded(shardprep.Naflex(max_patches=1, **options), source)
        if name == "docs":
            return encoded(small_recipe(tmp_path, **options), source)
        markers = {"query_marker": None, "doc_marker": None}
        return encoded(shardprep.Triples(tokenizer=tokenizer, **markers, **options), source)

    return run


@pytest.mark.parametrize("name", TABLES)
def test_a_table_saved_another_way_gives_the_clean_result(run, name):
    clean = run(name, TABLES[name].encode())
    assert len(clean.ids) == 3
    for way, save in SAVED.items():
        found = run(name, save(TABLES[name]))
        assert (found.ids, found.contents, found.reasons) == (clean.ids, clean.contents, []), way


@pytest.mark.parametrize("name", TABLES)
def test_bytes_that_are_not_utf8_cost_their_row_until_the_encoding_is_named(run, name):
    data, clean = TABLES[name].encode("cp1252"), run(name, TABLES[name].encode())
    found = run(name, data)
    assert (found.ids, ["--encoding" in each for each in found.reasons]) == (clean.ids[1:], [True])
    assert run(name, data, encoding="cp1252").contents == clean.contents


@pytest.mark.parametrize("name", TABLES)
def test_a_long_line_costs_its_row_until_the_limit_is_raised(run, name):
    data = TABLES[name].replace("five", "five " * 40_000).encode()
    for stored in (data, gzip.compress(data)):
        found = run(name, stored, max_line_length="1kB")
        assert (len(found.ids), len(found.reasons)) == (2, 1)
        assert "raise --max-line-length" in found.reasons[0]
    assert len(run(name, data, max_line_length="1MB").ids) == 3


@pytest.mark.parametrize("name", ["docs", "triples", "speech"])
def test_doubly_encoded_text_is_kept_and_counted(run, name):
    found = run(name, TABLES[name].replace("é", "Ã©").encode())
    assert len(found.ids) == 3
    assert "1 of the" in next(line for line in found.remarks.splitlines() if "doubly" in line)
    assert "doubly" not in run(name, TABLES[name].encode()).remarks


@pytest.mark.parametrize("name", ["naflex", "docs"])
def test_a_rejected_row_keeps_its_own_id(run, name):
    found = run(name, b"id,image_path\ncat,gone.png\ndog,\n,gone.png\nowl,sub/0.png\n")
    assert [(item.id, item.row, bool(item.problem)) for item in found.inputs] == [
        ("cat", None, True),
        ("dog", None, True),
        ("2", 2, True),
        ("owl", None, False),
    ]


@pytest.mark.parametrize(
    "rows",
    [
        'img1,"cat\nimg2,dog\nimg3,5 ft 6"\n',
        'a.jpg?w=1,"cat\nb.jpg?w=1,dog"\n',
        'a.jpg,"cat\nb.jpg,dog, big"\n',
        '"img1,cat\nimg2",dog\n',
    ],
)
def test_stray_quotes_never_merge_rows_in_silence(run, rows):
    first = run("naflex", f"image_path,text\n{rows}".encode()).inputs[0]
    assert "quote" in first.problem


def test_a_relative_path_in_a_kaldi_table_may_have_backslashes(run, tmp_path):
    (tmp_path / "sub/a.wav").write_bytes(encode(noise()))
    (tmp_path / "wav.scp").write_text("sp0.9-utt1 sub\\a.wav\n")
    assert encoded(shardprep.Speech(), tmp_path).ids == ["sp0.9-utt1"]


def test_a_literal_padding_token_in_a_page_s_text_is_attended_to(tmp_path):
    picture(0).save(tmp_path / "a.png")
    (tmp_path / "rows.csv").write_text("image_path,text\na.png,<image> </s> five\na.png,<image>\n")
    shardprep.prepare(small_recipe(tmp_path), tmp_path / "rows.csv", tmp_path / "out", workers=1)
    dataset = shardprep.open(tmp_path / "out")
    long, short = dataset.collate([dataset[0], dataset[1]])["attention_mask"].tolist()
    assert all(long)
    assert sum(short) == len(long) - 2
