"""Manifests, archives and patterns give what a Kaldi folder of the same files gives."""

import csv
import functools
import json
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

import shardprep
from shardprep.interface import Survey
from tests.archives import write_tar, write_zip
from tests.batches import assert_same
from tests.commands import contents
from tests.recipes.in_process import encoded
from tests.recipes.speech import corpus
from tests.recipes.triples.plain import BERT

NAMES = ["0.wav", "1.flac", "2.ogg", "3.mp3"]
ROWS = [
    {"id": f"utt{n:02d}", "audio_path": name, "text": f"Hello  wörld {n}", "speaker": f"s{n % 2}"}
    for n, name in enumerate(NAMES)
]
CUTS = [(n % 4, n / 100, 0.25) for n in range(8)]


@pytest.fixture
def twin(tmp_path):
    (folder := tmp_path / "twin").mkdir()
    for number, name in enumerate(NAMES):
        soundfile.write(folder / name, corpus.waveform(10 + number), 16000)
    for table, column in [("wav.scp", "audio_path"), ("text", "text"), ("utt2spk", "speaker")]:
        corpus.write_table(folder / table, [row[column] for row in ROWS])
    return folder


def audio_of(twin):
    return {name: (twin / name).read_bytes() for name in NAMES}


def write_manifest(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix in (".csv", ".tsv"):
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0], delimiter="," if path.suffix == ".csv" else "\t")
            writer.writeheader()
            writer.writerows(rows)
    else:
        as_array = path.suffix == ".json"
        path.write_text(json.dumps(rows) if as_array else "\n".join(map(json.dumps, rows)))
    return path


def write_shard(path, twin, rows=ROWS, **more):
    members = {}
    for row in rows:
        key, suffix = row["audio_path"].split(".")
        members[f"{key}.{suffix}"] = (twin / row["audio_path"]).read_bytes()
        members[f"{key}.txt"] = f"{row['text']}\n".encode()
        members[f"{key}.json"] = json.dumps({"speaker": row["speaker"], **more}).encode()
    path.parent.mkdir(exist_ok=True)
    write_tar(path, members)
    return path


def stored(source, **options):
    """Each record's arrays and texts."""
    found = encoded(shardprep.Speech(**options), source)
    return [(arrays, fields["texts"]) for arrays, fields in found.contents]


def prepared(source, out, **options):
    shardprep.prepare("speech", source, out, workers=1, **options)
    return shardprep.open(out)


@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv", "tsv", "parquet"])
def test_a_manifest_gives_the_shards_of_its_kaldi_twin(twin, tmp_path, suffix):
    ours = prepared(write_manifest(twin / f"rows.{suffix}", ROWS), tmp_path / "ours")
    theirs = prepared(twin, tmp_path / "theirs")
    assert len(ours) == 4
    assert ours.manifest.facts == theirs.manifest.facts
    shards = [(tmp_path / out / "shard-000000.tar").read_bytes() for out in ("ours", "theirs")]
    assert shards[0] == shards[1]


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({"resample": 8000, "mono": True, "tokenizer": BERT}, 4),
        ({"min_duration": 0.56, "max_duration": 0.67}, 2),
        ({"preprocess_function": corpus.shout}, 4),
    ],
)
def test_options_act_on_rows_as_on_the_twin(twin, tmp_path, options, count):
    expected = stored(twin, **options)
    assert len(expected) == count
    assert stored(write_manifest(twin / "rows.jsonl", ROWS), **options) == expected
    assert stored(write_shard(tmp_path / "a.tar", twin), **options) == expected


def test_shards_are_read_from_a_pattern_and_from_a_folder(twin, tmp_path):
    for number in (0, 1):
        write_shard(tmp_path / f"wds/{number}.tar", twin, ROWS[2 * number : 2 * number + 2])
    for source in ("wds", "wds/*.tar", "wds/{0..1}.tar"):
        assert stored(tmp_path / source) == stored(twin)


@pytest.mark.parametrize("root", ["twin", "a.zip", "a.tar"])
def test_segments_are_cut_as_kaldis_are_wherever_the_recordings_lie(twin, tmp_path, root):
    write_zip(tmp_path / "a.zip", audio_of(twin)), write_tar(tmp_path / "a.tar", audio_of(twin))
    (twin / "text").unlink(), (twin / "utt2spk").unlink()
    corpus.write_table(twin / "segments", [f"utt{n:02d} {at} {at + span}" for n, at, span in CUTS])
    rows = [{"audio_path": NAMES[n], "start": at, "duration": span} for n, at, span in CUTS]
    bad = [
        {"audio_path": "0.wav", "start": at, "duration": n} for at, n in [(2, -3), (-1, 2), (9, 1)]
    ]
    manifest = write_manifest(tmp_path / "cuts.csv", rows + bad)
    found = encoded(shardprep.Speech(data_root=tmp_path / root), manifest)
    assert found.contents == encoded(shardprep.Speech(), twin).contents
    assert (len(found.ids), len(found.reasons)) == (8, 3)
    assert [item.payload["uses"] for item in found.inputs[2:4]] == [2, 2]


def test_other_columns_are_kept_but_batched_only_on_request(twin, tmp_path):
    rows = [{**row, "duration": 1.5, "tags": [n]} for n, row in enumerate(ROWS)]
    dataset = prepared(write_manifest(twin / "rows.jsonl", rows), out := tmp_path / "out")
    metadata = [{"duration": 1.5, "tags": [n]} for n in range(4)]
    assert [sample["metadata"] for sample in dataset] == metadata
    assert dataset.names() == ("speech", "text", "speaker")
    [plain] = shardprep.loader(prepared(twin, tmp_path / "plain"))
    for options in ({}, {"transform": lambda _, data: data}):
        for extras, more in [((), {}), (["metadata"], {"metadata": metadata})]:
            dataset = shardprep.open(out, extras=extras, **options)
            [batch] = shardprep.loader(dataset)
            assert_same(batch, plain | more)
            assert_same(dataset.collate(list(dataset)), plain | more)
    [mixed] = shardprep.loader(shardprep.mix([out, tmp_path / "plain"]), batch_size=8)
    assert (len(mixed["speech"]), list(mixed)) == (8, list(plain))


def test_the_users_function_cannot_displace_the_metadata(twin):
    manifest = write_manifest(twin / "m.csv", [{**row, "room": "a"} for row in ROWS])
    inputs = shardprep.Speech(preprocess_function=corpus.annotate).scan(str(manifest), Survey())
    with pytest.raises(shardprep.OptionError, match="Choose another name"):
        next(inputs)


def test_a_shards_json_gives_texts_and_metadata_but_never_a_segment(twin, tmp_path):
    given = json.dumps({"text": "hi", "speaker": 7, "start": 0.1, "duration": 0.1}).encode()
    write_tar(
        tmp_path / "a.tar", {"a.wav": audio_of(twin)["0.wav"], "a.json": given, "a.cls": b"3"}
    )
    [sample] = prepared(tmp_path / "a.tar", tmp_path / "out")
    assert (sample["text"], sample["speaker"]) == ("hi", "7")
    assert sample["metadata"] == {"start": 0.1, "duration": 0.1, "label": 3}
    assert len(sample["speech"]) == len(corpus.waveform(10))


@pytest.mark.parametrize("ahead", [1, 1000])
def test_a_row_without_the_text_that_others_have_is_rejected(twin, monkeypatch, ahead):
    monkeypatch.setattr("shardprep.recipes.speech.rows._ROWS_AHEAD", ahead)
    rows = [{"audio_path": "0.wav"}, {"audio_path": "1.flac", "text": "hi"}]
    found = encoded(shardprep.Speech(), write_manifest(twin / "rows.jsonl", rows))
    assert (found.ids, found.reasons) == (["1"], ["text: it has none, and other rows do"])


@pytest.mark.parametrize(
    ("source", "transcript"),
    [
        ("a.zip", "txt/0.txt"),
        ("a.tar", "1.normalized.txt"),
        ("a.tar", "1-2.trans.txt"),
        ("a.tar", "0.lab"),
        ("loose/*.wav", "1.txt"),
        ("loose/*", "0.lab"),
    ],
)
def test_a_transcript_that_is_not_read_is_named(twin, tmp_path, source, transcript):
    def warnings(files):
        (tmp_path / "loose").mkdir(exist_ok=True)
        for name, data in files.items():
            (tmp_path / "loose" / name.replace("/", "-")).write_bytes(data)
        write_zip(tmp_path / "a.zip", files), write_tar(tmp_path / "a.tar", files)
        found = encoded(shardprep.Speech(), tmp_path / source)
        assert [each[0] for each in found.contents] == [stored(twin)[0][0]]
        return found.survey.warnings

    files = {"README.txt": b"notes", "0.wav": audio_of(twin)["0.wav"]}
    assert not warnings(files)
    [warning] = warnings(files | {transcript: b"hi"})
    assert "not read" in warning


def test_mixed_rates_stop_the_job_with_the_cure(twin):
    soundfile.write(twin / "1.flac", corpus.waveform(1), 8000)
    message = r"(?s)1.flac \(rows.csv line 3\) is 8000 Hz, but 0.wav.*--resample 8000"
    with pytest.raises(shardprep.SourceError, match=message):
        stored(write_manifest(twin / "rows.csv", ROWS))


def test_a_worker_checks_the_rate_of_what_it_decodes(twin):
    source, recipe, survey = str(write_manifest(twin / "m.csv", ROWS)), shardprep.Speech(), Survey()
    first, *_ = recipe.scan(source, survey)
    survey.for_workers.rates.by_field["speech"] = 8000  # As if the scan had seen other files.
    with pytest.raises(shardprep.SourceError, match="is 16000 Hz, but"):
        list(recipe.encoder(source, survey)(first))


def test_rows_may_come_from_python(twin, tmp_path):
    ours = prepared(iter(ROWS), tmp_path / "ours", data_root=twin)
    assert_same(list(ours), list(prepared(twin, tmp_path / "theirs")))


def test_rows_resume_split_into_parts_and_append(twin, tmp_path):
    rows = [{"audio_path": "2.ogg", "start": n / 10, "duration": 0.1} for n in range(4)]
    manifest, whole, out = (
        write_manifest(twin / "m.jsonl", rows[1:]),
        tmp_path / "a",
        tmp_path / "b",
    )
    run = functools.partial(shardprep.prepare, "speech", manifest, workers=1, shard_size=1)
    run(whole)
    for part in ("0/2", "1/2"):
        run(out, part=part)
    shardprep.merge(out)
    (out / "shard-000001.tar").unlink()
    assert (run(out).shards_built, contents(out)) == (1, contents(whole))
    write_manifest(manifest, rows)
    appended = run(out, append=True)
    assert (appended.samples, appended.warnings) == (4, ())


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("", {"data_root": "."}, "--data-root is for a manifest"),
        ("*.wav", {"data": "text,t,text"}, "--data adds tables"),
        ("wav.scp", {}, r"--data .*wav\.scp,speech,sound"),
        ("0.wav", {}, "is one input"),
    ],
)
def test_options_that_do_not_suit_the_source_are_refused(twin, source, options, message):
    with pytest.raises(shardprep.ShardprepError, match=message):
        stored(twin / source, **options)


@pytest.mark.slow
def test_rows_in_a_bucket_give_the_same_samples(twin, tmp_path, s3, bucket):
    write_manifest(twin / "rows.jsonl", ROWS), write_shard(twin / "wds/a.tar", twin)
    cuts = [{"audio_path": NAMES[n], "start": at, "duration": span} for n, at, span in CUTS]
    write_manifest(twin / "cuts.jsonl", cuts)
    s3.upload(twin, bucket)
    for number, source in enumerate(["rows.jsonl", "cuts.jsonl", "wds", "[0-3].*"]):
        ours = prepared(f"{bucket}/{source}", tmp_path / f"bucket{number}")
        assert len(ours) >= 4
        assert_same(list(ours), list(prepared(twin / source, tmp_path / f"disk{number}")))


@pytest.mark.slow
def test_signed_urls_are_read_but_not_kept(twin, tmp_path, s3, bucket):
    def signed(name):
        place = {"Bucket": bucket.split("/")[2], "Key": "/".join([*bucket.split("/")[3:], name])}
        return s3.client.generate_presigned_url("get_object", place)

    s3.upload(twin, bucket)
    rows = [{"audio_path": name} for name in NAMES]
    rows += [{"audio_path": NAMES[n], "start": at, "duration": span} for n, at, span in CUTS]
    remote = [{**row, "audio_path": signed(row["audio_path"])} for row in rows]
    assert remote[0]["audio_path"].startswith("http://127.0.0.1:")
    found = encoded(shardprep.Speech(), write_manifest(tmp_path / "remote.jsonl", remote))
    expected = encoded(shardprep.Speech(), write_manifest(twin / "local.jsonl", rows))
    assert (len(found.ids), found.contents) == (12, expected.contents)
    assert "Signature" not in repr(found.inputs)


def test_a_real_webdataset_shard_gives_its_audio_and_transcripts(external, tmp_path):
    folder = external / "data/speech/wenet-shard"
    samples = list(prepared(folder, tmp_path / "out"))
    with tarfile.open(folder / "shards_000000000.tar") as tar:
        names = [name for name in tar.getnames() if name.endswith(".wav")]
        for name, sample in zip(names, samples, strict=True):
            assert sample["text"] == tar.extractfile(name[:-3] + "txt").read().decode().strip()
            assert_same(sample["speech"], soundfile.read(tar.extractfile(name), dtype="float32")[0])
