"""`RowRecipe` over each kind of source, with no declaration unless a test is about one."""

import csv
import json
import tarfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardprep
from tests.commands import contents, prep, rejections
from tests.corpora import write_files


def spelled(value):
    if isinstance(value, list):
        return list(map(spelled, value))
    return f"<{value.decode()}>" if isinstance(value, bytes) else value


def echo(**members):
    """Returns a class whose samples show their rows, with a file's bytes as `<bytes>`."""

    def encode(self, row):
        return {"row": {name: spelled(value) for name, value in row.items()}}

    return type("Echo", (shardprep.RowRecipe,), {"name": "echo", "encode": encode, **members})


@pytest.fixture
def rows_of(tmp_path):
    def prepare(source, kind=None, **options):
        out = tmp_path / "out"
        shardprep.prepare(kind or echo(), source, out, workers=1, overwrite=True, **options)
        return [sample["row"] for sample in shardprep.open(out)]

    return prepare


def write_table(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=2)
    elif path.suffix == ".json":
        path.write_text(json.dumps(rows, indent=1))
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0], delimiter="," if path.suffix == ".csv" else "\t")
            writer.writeheader()
            writer.writerows(rows)
    return path


def numbered(rows, first=0):
    return [{"id": str(number), **row} for number, row in enumerate(rows, first)]


FORMATS = ["csv", "tsv", "jsonl", "json", "parquet"]


@pytest.mark.parametrize("form", FORMATS)
def test_a_table_without_media_gives_every_row_as_it_is(tmp_path, rows_of, form):
    # Cells that are empty, or are the names of columns, are values like any other.
    rows = [{"text": "a, b", "n": "1"}, {"text": "text", "n": "id"}, {"text": "", "n": "3"}]
    assert rows_of(write_table(tmp_path / f"t.{form}", rows)) == numbered(rows)


@pytest.mark.parametrize("form", FORMATS)
def test_columns_that_name_files_give_their_bytes_under_their_own_names(tmp_path, rows_of, form):
    write_files(tmp_path, {"a.jpg": "A", "a.wav": "sound"})
    others = {"was": "old.jpg", "url": "https://example.invalid/a.jpg", "note": "hi"}
    rows = [{"id": "x", "image_path": "a.jpg", "Voice": "a.wav", **others}]
    rows += [{**rows[0], "id": "y", "Voice": ""}, {**rows[0], "id": "z", "image_path": "gone.jpg"}]
    assert rows_of(write_table(tmp_path / f"t.{form}", rows)) == [
        {"id": "x", "image_path": "<A>", "Voice": "<sound>", **others},
        {"id": "y", "image_path": "<A>", "Voice": None, **others},
    ]
    [rejection] = rejections(tmp_path / "out")
    assert rejection["reason"] == "gone.jpg: the file does not exist"


def test_the_header_of_a_plain_table_is_its_first_line(tmp_path, rows_of):
    write_files(tmp_path, {"pandas.csv": ",a,b\n0,1,2\n", "words.csv": "word\nid\nword\n"})
    assert rows_of(tmp_path / "pandas.csv") == [{"id": "0", "column 1": "0", "a": "1", "b": "2"}]
    assert rows_of(tmp_path / "words.csv") == numbered([{"word": "id"}, {"word": "word"}])


@pytest.mark.parametrize(("content", "said"), [("", "is empty"), ("a,b\n", "has no rows")])
def test_a_table_without_rows_is_refused(tmp_path, rows_of, content, said):
    with pytest.raises(shardprep.SourceError, match=rf"{said}\. Add .* for each input\.$"):
        rows_of(write_files(tmp_path, {"t.csv": content}) / "t.csv")


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
def test_a_list_of_paths_is_a_list_of_bytes(tmp_path, rows_of, form):
    write_files(tmp_path, {"root/a.png": "A", "root/b.png": "B"})
    cells = [["a.png", "b.png"], ["b.png"], [], None]
    table = write_table(tmp_path / f"t.{form}", [{"pages": cell, "n": 1.5} for cell in cells])
    found = rows_of(table, data_root=tmp_path / "root")
    assert found == numbered({"pages": cell, "n": 1.5} for cell in (["<A>", "<B>"], ["<B>"], []))
    assert rejections(tmp_path / "out")[0]["reason"] == "no value for pages"


def test_embedded_and_referenced_files_are_bytes_in_parquet_and_arrow(tmp_path, rows_of):
    write_files(tmp_path, {"beside.png": "beside"})
    held, named = {"bytes": b"held", "path": "x.png"}, {"bytes": None, "path": "beside.png"}
    columns = {"photo": [held, named], "views": [[held, held], None], "path": ["x.png", "y.png"]}
    expected = [
        {"id": "0", "photo": "<held>", "views": ["<held>", "<held>"], "path": "x.png"},
        {"id": "1", "photo": "<beside>", "views": None, "path": "y.png"},
    ]
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    assert rows_of(tmp_path / "t.parquet") == expected
    data = datasets.Dataset.from_dict({name: cells[:1] for name, cells in columns.items()})
    data.cast_column("photo", datasets.Image(decode=False)).save_to_disk(tmp_path / "saved")
    assert rows_of(tmp_path / "saved") == expected[:1]


@pytest.mark.parametrize("form", ["parquet", "jsonl"])
def test_a_repository_of_plain_tables_gives_one_split(tmp_path, rows_of, form):
    rows = [{"text": f"t{n}", "score": n / 2, "tags": [n]} for n in range(6)]
    parts = {"train-00000-of-00002": rows[:3], "train-00001-of-00002": rows[3:5], "test": rows[5:]}
    for name, part in parts.items():
        write_table(tmp_path / f"repo/data/{name}.{form}", part)
    assert rows_of(tmp_path / "repo") == numbered(rows[:5])
    assert rows_of(tmp_path / "repo", split="test") == numbered(rows[5:])


def test_plain_parquet_is_planned_from_its_footer(tmp_path):
    table = write_table(tmp_path / "t.parquet", [{"n": n} for n in range(5)])
    assert sum(run.rows for run in echo()().scan(str(table), shardprep.Survey())) == 5


def test_declared_media_and_suffixes_decide(tmp_path, rows_of):
    write_files(tmp_path, {"f/a.npy": "N", "f/a.jpg": "A"})
    table = write_table(tmp_path / "f/t.jsonl", [{"array": "a.npy", "picture": "a.jpg"}])
    as_text, as_array = {"array": "a.npy", "picture": "a.jpg"}, {"array": "<N>", "picture": "a.jpg"}
    assert rows_of(table, echo(media=())) == numbered([as_text])
    assert rows_of(table, echo(media="array")) == numbered([as_array])
    assert rows_of(table, echo(suffixes=".npy")) == numbered([as_array])
    assert rows_of(table, echo(media="image")) == numbered([{"array": "a.npy", "image": "<A>"}])
    table.unlink()
    assert rows_of(tmp_path / "f", echo(suffixes=".npy"))[0]["file"] == "<N>"
    assert rows_of(tmp_path / "f", echo(media="photo"))[0]["photo"] == "<A>"


def test_a_folder_of_other_files_asks_for_suffixes(texts, rows_of):
    with pytest.raises(shardprep.SourceError, match=r"no image, audio file or table.\n.*suffixes"):
        rows_of(texts)


@pytest.mark.parametrize("members", [{"media": 3}, {"media": ("id",)}, {"suffixes": "*.jpg"}])
def test_a_bad_declaration_is_refused(texts, rows_of, members):
    with pytest.raises(shardprep.OptionError, match=f"for example: {next(iter(members))} = "):
        rows_of(texts, echo(**members))


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_the_command_renames_columns(tmp_path, form):
    kind = echo(__post_init__=lambda self: None)  # It does not call the inherited one.
    table = write_table(tmp_path / f"t.{form}", [{"key": "k", "body": "b", "text": "t"}])
    flags = ["--columns", "id=key,text=body", "--max-member-size", "2GB", "--workers", "1"]
    with pytest.raises(SystemExit, match="0"):
        shardprep.command(kind, [str(table), "-o", str(tmp_path / "out"), *flags])
    data = shardprep.open(tmp_path / "out")
    assert data[0]["row"] == {"id": "k", "text": "b", "text_original": "t"}
    assert data.recipe.max_member_size == 2 * 10**9


def test_a_shard_gives_its_sidecars_as_columns(tmp_path, rows_of):
    files = {"k.cls": "7", "k.flac": "F", "k.json": '{"id": 5, "age": 3}', "k.txt": "hello\n"}
    with tarfile.open(tmp_path / "s.tar", "w") as tar:
        for name in files:
            tar.add(write_files(tmp_path / "f", files) / name, name)
    [row] = rows_of(tmp_path / "s.tar")
    row.pop("folder", None)
    assert row == {
        "id": "s.tar/k",
        "audio": "<F>",
        "path": "s.tar/k.flac",
        "text": "hello",
        "label": 7,
        "id_original": 5,
        "age": 3,
    }


def test_loose_and_zipped_files_are_images_or_audio(tmp_path, rows_of):
    files = {"cats/a.JPG": "A", "dogs/b.wav": "B"}
    with zipfile.ZipFile(tmp_path / "f.zip", "w") as packed:
        for name, content in files.items():
            packed.writestr(name, content)
    for source in write_files(tmp_path / "f", files), tmp_path / "f.zip":
        one, other = rows_of(source)
        assert (one["id"], one["path"], one["image"]) == ("cats/a.JPG", "cats/a.JPG", "<A>")
        assert other["audio"] == "<B>"


@pytest.mark.parametrize("form", ["parquet", "jsonl"])
def test_parts_appends_and_batches_work_with_rows_that_yield_or_reject(tmp_path, form):
    class Words(shardprep.RowRecipe):
        name = "words"

        def encode(self, row):
            if not row["text"]:
                raise shardprep.BadInputError("it is blank")
            for word in row.pop("text").split():
                yield {"letters": np.frombuffer(word.encode(), np.uint8), "of": row["id"]}

    rows = [{"text": text} for text in ("", "a bc", "def", "g", "h")]
    source, out = write_table(tmp_path / f"in/a.{form}", rows).parent, tmp_path / "out"
    small = {"shard_size": "5kB", "workers": 1}
    shardprep.prepare(Words, source, tmp_path / "whole", **small)
    for part in range(2):
        shardprep.prepare(Words, source, out, part=(part, 2), **small)
    shardprep.merge(out)
    assert contents(out) == contents(tmp_path / "whole")
    write_table(source / f"b.{form}", [{"text": "new"}])
    shardprep.prepare(Words, source, out, append=True, **small)
    ids = [sample["__id__"] for sample in shardprep.open(out)]
    assert ids[:5] == ["1#0", "1#1", "2#0", "3#0", "4#0"]
    [batch] = shardprep.loader(out, batch_size=8)
    assert batch["letters_lengths"].tolist() == [1, 2, 3, 1, 1, 3]
    assert batch["of"] == [each.partition("#")[0] for each in ids]
    prep("show", out, "-o", tmp_path / "page.html")
    assert "letters" in (tmp_path / "page.html").read_text()


def test_a_fault_in_encode_names_the_row(tmp_path, rows_of):
    kind = echo(encode=lambda self, row: {"text": row["txet"]})
    with pytest.raises(shardprep.JobError, match=r"t.csv line 2: Echo failed with KeyError: 'txet"):
        rows_of(write_table(tmp_path / "t.csv", [{"text": "a"}]), kind)


def test_class_folders_give_their_sidecars_and_folder(tmp_path, rows_of):
    files = {"cats/a.jpg": "A", "cats/a.txt": "purr", "cats/a.json": '{"image_path": 1}'}
    source = write_files(tmp_path / "f", {**files, "dogs/b.png": "B"})
    cat = {"id": "cats/a.jpg", "path": "cats/a.jpg", "folder": "cats", "image_path": 1}
    dog = {"id": "dogs/b.png", "path": "dogs/b.png", "folder": "dogs"}
    assert rows_of(source) == [{**cat, "image": "<A>", "text": "purr"}, {**dog, "image": "<B>"}]
    assert rows_of(source, columns="caption=text,x=image") == [
        {**cat, "x": "<A>", "caption": "purr"},
        {**dog, "x": "<B>"},
    ]
    with pytest.raises(shardprep.OptionError, match="a file's id is its path"):
        rows_of(source, columns="id=text")


@pytest.mark.parametrize(("name", "key"), [("a.jpg", "image"), ("a.wav", "audio")])
@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
def test_a_folder_with_metadata_gives_its_split(tmp_path, rows_of, name, key, form):
    for split in ("train", "test"):
        write_table(tmp_path / f"f/{split}/metadata.{form}", [{"file_name": name, "said": split}])
        write_files(tmp_path / "f" / split, {name: split})
    files = {"file_name": "<test>", key: "<test>", "path": f"test/{name}"}
    assert rows_of(tmp_path / "f", split="test") == [{"id": "0", "said": "test", **files}]


def test_metadata_may_name_several_files(tmp_path, rows_of):
    write_files(tmp_path / "f", {"a.jpg": "A", "b.jpg": "B"})
    row = {"in_file_name": "a.jpg", "file_names": ["a.jpg", "b.jpg"]}
    write_table(tmp_path / "f/metadata.jsonl", [row])
    assert rows_of(tmp_path / "f") == numbered(
        [{"in_file_name": "<A>", "file_names": ["<A>", "<B>"]}]
    )


def test_a_picture_in_a_repository_does_not_hide_its_tables(tmp_path, rows_of):
    write_table(
        write_files(tmp_path / "repo", {"banner.png": "B"}) / "data/train.parquet", [{"n": 1}]
    )
    assert rows_of(tmp_path / "repo") == numbered([{"n": 1}])


def test_common_voice_gives_its_clips(tmp_path, rows_of):
    table = 'client_id\tpath\tsentence\nme\ta.mp3\t"Hi\n'
    write_files(tmp_path / "en", {"clips/a.mp3": "A", "train.tsv": table})
    row = {"audio": "<A>", "path": "a.mp3", "client_id": "me", "sentence": '"Hi'}
    assert rows_of(tmp_path / "en") == rows_of(tmp_path / "en/train.tsv") == numbered([row])


def test_a_cut_gives_its_whole_file_and_its_span(tmp_path, rows_of):
    source = {"type": "file", "channels": [0], "source": "a.wav"}
    recording = {"id": "a", "sources": [source], "sampling_rate": 10, "num_samples": 50}
    cut = {"id": "c", "type": "MonoCut", "start": 1, "duration": 2, "channel": 0}
    table = write_files(tmp_path, {"a.wav": "A"}) / "cuts.jsonl"
    assert rows_of(write_table(table, [{**cut, "recording": recording}])) == [
        {"id": "c", "audio": "<A>", "path": "a.wav", "start": 1, "duration": 2}
    ]


def test_each_url_of_a_row_keeps_its_query_out_of_the_plan(tmp_path, rows_of):
    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            return super().do_GET() if "token=sesame" in self.path else self.send_error(403)

    root = write_files(tmp_path / "web", {"a.jpg": "A", "b.jpg": "B", "c.wav": "C"})
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=root)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        start = f"http://127.0.0.1:{server.server_port}"
        a, b, c = (f"{start}/{path.name}?token=sesame" for path in sorted(root.iterdir()))
        rows = [{"pages": [a, b], "voice": c}, {"pages": None, "voice": c}]
        found = rows_of(write_table(tmp_path / "t.jsonl", rows))
        plan = repr(list(echo()().scan(str(tmp_path / "t.jsonl"), shardprep.Survey())))
        server.shutdown()
    assert found == numbered(
        [{"pages": ["<A>", "<B>"], "voice": "<C>"}, {"pages": None, "voice": "<C>"}]
    )
    assert "a.jpg" in plan
    assert "sesame" not in plan


def test_coco_gives_each_image_with_its_captions(tmp_path, rows_of):
    captions = [{"image_id": 7, "caption": text} for text in ("one", "two")]
    coco = {"images": [{"id": 7, "file_name": "a.jpg"}], "annotations": captions}
    files = {"train2017/a.jpg": "A", "annotations/captions_train2017.json": json.dumps(coco)}
    [row] = rows_of(write_files(tmp_path / "coco", files))
    assert (row["id"], row["image"], row["caption"]) == ("7", "<A>", ["one", "two"])
