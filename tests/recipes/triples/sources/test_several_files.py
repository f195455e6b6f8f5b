import gzip
import io
import json
import tarfile
import zipfile

import pyarrow
import pyarrow.parquet
import pytest

import shardprep
from shardprep.errors import JobError, SourceError
from tests.commands import contents

NAMES = ["query", "positive", "negative"]
ROWS = [[f"query {n}", f"yes {n}", "" if n % 10 == 7 else f"no {n}"] for n in range(80)]


def good(rows):
    return [row for row in rows if row[2]]


def tsv(rows, header=NAMES):
    return "".join("\t".join(row) + "\n" for row in [header, *rows]).encode()


def named(rows):
    return [dict(zip(NAMES, row, strict=True)) for row in rows]


def parquet(rows):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(named(rows)), file := io.BytesIO())
    return file.getvalue()


FILES = {
    "a.tsv": tsv(ROWS[:10]),
    "b.tsv.gz": gzip.compress(tsv([row[::-1] for row in ROWS[10:20]], NAMES[::-1])),
    "c.csv": tsv(ROWS[20:30]).replace(b"\t", b","),
    "d.json": json.dumps(named(ROWS[30:40])).encode(),
    "e.parquet": parquet(ROWS[40:50]),
    "f.jsonl": "\n".join(map(json.dumps, ROWS[50:60])).encode(),
}
PLACES = ["a.tsv line 9", "b.tsv.gz line 9", "c.csv line 9", "d.json row 8", "e.parquet row 8"]
PLACES += ["f.jsonl line 8"]


def in_folder(path, files):
    path.mkdir(exist_ok=True)
    for name, data in files.items():
        (path / name).write_bytes(data)
    return path


def by_wildcard(path, files):
    return in_folder(path, files) / "?.*"


def by_braces(path, files):
    return in_folder(path, files) / ("{" + ",".join(files) + "}")


def in_tar(path, files):
    with tarfile.open(path := path.with_suffix(".tar"), "w") as archive:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


def in_zip(path, files):
    with zipfile.ZipFile(path := path.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return path


every_way = pytest.mark.parametrize("save", [in_folder, by_wildcard, by_braces, in_tar, in_zip])


@every_way
@pytest.mark.parametrize("shard_size", [None, 400])
def test_rows_are_numbered_through_the_files_and_lines_within_each(
    read, tmp_path, save, shard_size
):
    found = read(save(tmp_path / "rows", FILES), shard_size, workers=2)
    assert found.rows == good(ROWS[:60])
    assert found.numbers == [number for number in range(60) if number % 10 != 7]
    assert ([place.split("/")[-1] for place in found.places], found.warnings) == (PLACES, [])


@pytest.mark.slow
@pytest.mark.parametrize("save", [in_folder, in_tar, in_zip])
def test_the_files_may_be_in_a_bucket(read, s3, bucket, tmp_path, save):
    name = save(in_folder(tmp_path / "up", {}) / "rows", FILES).name
    s3.upload(tmp_path / "up", f"{bucket}/up")
    found = read(f"{bucket}/up/{name}", 1000)
    assert (found.rows, len(found.places)) == (good(ROWS[:60]), 6)


def test_text_is_one_table_even_under_the_name_of_an_archive(read, tmp_path):
    (tmp_path / "rows.tar.gz").write_bytes(gzip.compress(tsv(ROWS[:3])))
    assert read(tmp_path / "rows.tar.gz").rows == ROWS[:3]


def test_a_compressed_tar_is_refused_with_the_cure(read, tmp_path):
    packed = gzip.compress(in_tar(tmp_path / "rows", FILES).read_bytes())
    (tmp_path / "rows.tar.gz").write_bytes(packed)
    with pytest.raises(SourceError, match="a compressed tar cannot be read by offset"):
        read(tmp_path / "rows.tar.gz")


def test_parts_and_a_repair_give_the_bytes_of_one_run(read, tmp_path):
    source = in_folder(tmp_path / "rows", FILES)
    whole = read(source, 400).out
    for part in range(3):
        read(source, 400, tmp_path / "parts", part=(part, 3))
    shardprep.merge(tmp_path / "parts")
    assert contents(tmp_path / "parts") == contents(whole)
    (tmp_path / "parts" / "shard-000002.tar").unlink()
    read(source, 400, tmp_path / "parts")
    assert contents(tmp_path / "parts") == contents(whole)


@every_way
def test_an_append_adds_exactly_the_new_files_and_the_new_rows(read, tmp_path, save):
    def append(files):
        return read(save(tmp_path / "rows", files), out=tmp_path / "out", append=True)

    first = read(save(tmp_path / "rows", FILES), out=tmp_path / "out")
    assert append(FILES).rows == first.rows
    grown = {"0.tsv": tsv(ROWS[70:]), **FILES, "a.tsv": tsv(ROWS[:10] + ROWS[60:70])}
    found = append(grown)
    assert found.rows == good(ROWS[:60] + ROWS[70:] + ROWS[60:70])
    places = [place.split("/")[-1] for place in found.places]
    assert places == [*PLACES, "0.tsv line 9", "a.tsv line 19"]
    assert append(grown).rows == found.rows


def test_a_file_is_known_whether_it_comes_alone_or_in_a_folder(read, tmp_path):
    folder, out = tmp_path / "rows", tmp_path / "out"
    read(in_folder(folder, {"a.tsv": tsv(ROWS[:10])}) / "a.tsv", out=out)
    for count, source in [(20, folder), (30, folder / "a.tsv"), (40, folder / "a.tsv")]:
        in_folder(folder, {"a.tsv": tsv(ROWS[:count])})
        found = read(source, out=out, append=True)
    assert (found.rows, list(found.problems)) == (good(ROWS[:40]), [9, 19, 29, 39])


def test_two_copies_of_a_grown_file_add_its_rows_once(read, tmp_path):
    read(in_folder(tmp_path / "rows", {"a.tsv": tsv(ROWS[:5])}), out=tmp_path / "out")
    source = in_folder(tmp_path / "rows", dict.fromkeys(["a.tsv", "b.tsv"], tsv(ROWS[:7])))
    assert read(source, out=tmp_path / "out", append=True).rows == ROWS[:7]


def test_an_edited_file_among_several_is_refused_by_name(read, tmp_path):
    read(in_folder(tmp_path / "rows", FILES), out=tmp_path / "out")
    source = in_folder(tmp_path / "rows", {"a.tsv": tsv(ROWS[:3] + ROWS[4:12])})
    with pytest.raises(SourceError, match=r"a\.tsv begins like a file that is already"):
        read(source, out=tmp_path / "out", append=True)


def test_a_limit_counts_rows_through_the_files_and_an_append_goes_on(read, tmp_path):
    source, out = in_folder(tmp_path / "rows", FILES), tmp_path / "out"
    assert read(source, 1, out, limit=13).rows == good(ROWS[:13])
    assert read(source, 1, out, limit=31, append=True).rows == good(ROWS[:44])
    found = read(source, 1, out, append=True)
    assert (found.rows, list(found.places)) == (good(ROWS[:60]), PLACES)


def test_empty_files_and_copies_are_warned_of(read, tmp_path):
    files = {"a.tsv": b"", "b.tsv": tsv([]), "c.json": b"[]", "README.md": b"Rows."}
    with pytest.raises(SourceError, match="rows has no rows"):
        read(in_folder(tmp_path / "rows", files))
    found = read(in_folder(tmp_path / "rows", dict.fromkeys(["d.tsv", "e.tsv"], tsv(ROWS[:2]))))
    assert found.rows == ROWS[:2] * 2
    assert sum("has no rows" in warning for warning in found.warnings) == 3
    assert any("e.tsv begins with the rows of" in warning for warning in found.warnings)


def test_queries_and_a_collection_in_the_folder_are_not_taken_for_rows(read, tmp_path):
    files = {"a.tsv": b"1\t2\t3\n", "b.jsonl": b"[1, 3, 2]", "q.train.tsv": b"1\tq\n"}
    source = in_folder(tmp_path / "rows", files | {"c.tsv": b"2\tp\n3\tn\n"})
    found = read(source, queries=source / "q.train.tsv", collection=source / "c.tsv")
    assert found.rows == [[*"qpn"], [*"qnp"]]


def test_a_file_that_fits_no_row_of_the_first_is_refused_by_name(read, tmp_path):
    files = {"a.jsonl": b'["q", "p", "m", "n"]', "b.jsonl": b'["q", "p", "n"]'}
    with pytest.raises(SourceError, match=r"b\.jsonl line 1: expected 3 passages"):
        read(in_folder(tmp_path / "rows", files))


@pytest.mark.parametrize("name", ["a.tsv", "e.parquet"])
def test_a_damaged_member_of_a_zip_is_refused_by_name(read, tmp_path, name):
    path = in_zip(tmp_path / "rows", {name: FILES[name]})
    data = bytearray(path.read_bytes())
    data[70] ^= 0x55
    path.write_bytes(data)
    with pytest.raises(SourceError, match=f"{name}: its zip data is damaged"):
        read(path)


@pytest.mark.parametrize("save", [in_folder, in_tar, in_zip])
def test_a_file_that_changes_fails_the_job(scan, tmp_path, save):
    planned = scan(save(tmp_path / "rows", FILES))
    save(tmp_path / "rows", FILES | {"f.jsonl": FILES["f.jsonl"] * 2})
    with pytest.raises(JobError, match="changed"):
        list(planned.encoder()(planned.inputs[-1]))
