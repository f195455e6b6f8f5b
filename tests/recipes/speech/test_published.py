"""Corpora as Hugging Face, NeMo, Common Voice and WebDataset publish them."""

import csv
import functools
import io
import json
import shutil

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

import shardprep
from tests.archives import write_tar, write_zip
from tests.batches import assert_same
from tests.commands import contents, prep, rejections
from tests.recipes.in_process import encoded
from tests.recipes.speech import corpus
from tests.recipes.triples.plain import BERT

FORMATS = ["wav", "flac", "mp3"]
SENTENCES = ['"Yes."', '"Never closed', 'He said ""so"" twice', "plain"]
VOICE = ["client_id", "path", "sentence", "up_votes", "age"]


def sound(number, form="wav", rate=16000):
    soundfile.write(file := io.BytesIO(), corpus.waveform(number + 8), rate, format=form)
    return file.getvalue()


def decoded(data):
    return soundfile.read(io.BytesIO(data), dtype="float32")[0]


def prepared(source, out, **options):
    shardprep.prepare("speech", source, out, workers=1, **options)
    return list(shardprep.open(out))


def hub(numbers, **columns):
    """`datasets` needs torchcodec to encode a cell as Audio, but not to label a column of files."""
    cells = [{"bytes": sound(n, FORMATS[n % 3]), "path": f"{n}.{FORMATS[n % 3]}"} for n in numbers]
    said = {"sentence": [f"say {n}" for n in numbers], "speaker_id": [n % 2 for n in numbers]}
    data = datasets.Dataset.from_dict({"audio": cells, **said} | columns)
    return data.cast_column("audio", datasets.Audio(sampling_rate=48000, decode=False))


def write(data, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    data.to_parquet(path, batch_size=2)
    return path


def assert_reads_as(samples, data):
    for sample, row in zip(samples, data.data.to_pylist(), strict=True):
        assert_same(sample["speech"], decoded(row["audio"]["bytes"]))
        assert (sample["text"], sample["speaker"]) == (row["sentence"], str(row["speaker_id"]))


def test_a_repository_and_a_saved_dataset_give_a_split_at_its_files_rate(tmp_path):
    splits = {"train": hub(range(5), image_path=list("abcde")), "test": hub(range(5, 7))}
    for name, data in splits.items():
        write(data, tmp_path / f"repo/data/{name}-00000-of-00001.parquet")
    assert "left: test" in prep("speech", tmp_path / "repo", "-o", tmp_path / "train").stderr
    dataset = shardprep.open(tmp_path / "train")
    assert_reads_as(dataset, splits["train"])
    assert dataset.manifest.facts["sample_rates"] == {"speech": 16000}
    assert [sample["metadata"] for sample in dataset] == [{"image_path": each} for each in "abcde"]
    datasets.DatasetDict(splits).save_to_disk(tmp_path / "saved")
    assert_reads_as(prepared(tmp_path / "saved", tmp_path / "test", split="test"), splits["test"])


def test_the_first_row_that_can_be_read_settles_the_fields(tmp_path):
    cells = [None, *({"bytes": data, "path": None} for data in (b"<html>", b"", sound(0)))]
    table = pa.table({"clip": cells, "text": ["a", "b", "c", "hello"]})
    pq.write_table(table, source := tmp_path / "t.parquet", row_group_size=2)
    options = {"preprocess_function": corpus.shout, "tokenizer": BERT, "max_rejects": 3}
    [sample] = prepared(source, tmp_path / "out", **options)
    recipe = shardprep.open(tmp_path / "out").recipe
    expected = recipe.preprocess(speech=(decoded(sound(0)), 16000), text="hello")
    assert_same({name: sample[name] for name in expected}, expected)
    assert [each["source"] for each in rejections(tmp_path / "out")] == [
        f"t.parquet row {n}" for n in (1, 2, 3)
    ]


def test_a_rate_that_only_a_worker_sees_stops_the_job(tmp_path):
    cells = [{"bytes": sound(0, rate=rate), "path": "a.wav"} for rate in (16000, 8000)]
    pq.write_table(pa.table({"audio": cells}), source := tmp_path / "t.parquet", row_group_size=1)
    with pytest.raises(shardprep.SourceError, match=r"(?s)row 2\) is 8000 Hz.*--resample 8000"):
        prepared(source, tmp_path / "out")
    assert len(prepared(source, tmp_path / "resampled", resample=8000)) == 2


def test_a_tables_audio_is_cut_unless_it_is_that_segment_already(tmp_path):
    (tmp_path / "beside.flac").write_bytes(sound(0, "flac"))
    whole, held = decoded(sound(0)), {"bytes": sound(0), "path": None}
    cells = [held, {"bytes": None, "path": "beside.flac"}, held]
    times = {"start": [0.1, 0.1, 0.25], "duration": [0.2, None, len(whole) / 16000]}
    pq.write_table(pa.table({"audio": cells, **times}), tmp_path / "t.parquet")
    samples = prepared(tmp_path / "t.parquet", tmp_path / "out")
    assert_same([each["speech"] for each in samples], [whole[1600:4800], whole[1600:], whole])
    assert samples[2]["metadata"]["start"] == 0.25


def test_compressed_audio_is_weighed_as_it_will_be_stored(tmp_path):
    cells = [{"bytes": sound(n, "mp3"), "path": None} for n in range(12)]
    pq.write_table(pa.table({"audio": cells}), tmp_path / "t.parquet", 1, write_statistics=False)
    summary = shardprep.prepare(
        "speech", tmp_path / "t.parquet", tmp_path / "out", workers=1, shard_size=200_000
    )
    assert 100_000 < summary.bytes / summary.shards < 300_000


def test_decoded_samples_are_refused_by_their_column(tmp_path):
    rows = {"audio": [{"array": [0.0, 0.5], "sampling_rate": 16000, "path": "a.wav"}]}
    with pytest.raises(shardprep.SourceError, match='"audio" holds decoded samples'):
        prepared(write(datasets.Dataset.from_dict(rows), tmp_path / "t.parquet"), tmp_path / "out")


def test_parquet_resumes_splits_into_parts_and_appends(tmp_path):
    write(hub(range(4)), tmp_path / "repo/train-00000-of-00001.parquet")
    run = functools.partial(shardprep.prepare, "speech", tmp_path / "repo", workers=1, shard_size=1)
    run(whole := tmp_path / "whole")
    for part in ("0/2", "1/2"):
        run(out := tmp_path / "out", part=part)
    shardprep.merge(out)
    (out / "shard-000001.tar").unlink()
    assert (run(out).shards_built, contents(out)) == (1, contents(whole))
    write(hub(range(4, 6)), tmp_path / "repo/train-00001-of-00002.parquet")
    assert run(out, append=True).added == 2
    assert_reads_as(shardprep.open(out), hub(range(6)))


def test_nemos_offset_cuts_and_its_duration_alone_does_not(tmp_path):
    (tmp_path / "a.wav").write_bytes(sound(0))
    times = [{"offset": 0.1, "duration": 0.2}, {"duration": 0.2}, {"offset": 0.1}]
    times.append({"offset": 0.1, "end": 0.2})
    rows = [{"audio_filepath": "a.wav", "text": "hi", "image_path": "x", **each} for each in times]
    (tmp_path / "train.json").write_text("\n".join(map(json.dumps, rows)))
    samples, whole = prepared(tmp_path / "train.json", tmp_path / "out"), decoded(sound(0))
    expected = [whole[1600:4800], whole, whole[1600:], whole[1600:3200]]
    assert_same([each["speech"] for each in samples], expected)
    assert samples[1]["metadata"] == {"image_path": "x", "duration": 0.2}


def write_language(folder, rates=(32000,) * 4):
    (folder / "clips").mkdir(parents=True)
    rows = [[f"c{n}", f"common_voice_{n}.mp3", each, "2", ""] for n, each in enumerate(SENTENCES)]
    for number, (row, rate) in enumerate(zip(rows, rates, strict=True)):
        (folder / "clips" / row[1]).write_bytes(sound(number, "mp3", rate))
    for split, chosen in {"train": rows[:3], "dev": rows[3:], "validated": rows}.items():
        (folder / f"{split}.tsv").write_text("".join("\t".join(r) + "\n" for r in [VOICE, *chosen]))
    (folder / "reported.tsv").write_text("sentence\tsentence_id\tlocale\treason\n")
    return folder


@pytest.mark.parametrize(
    ("source", "split", "table"),
    [
        ("cv/corpus/en", None, "train"),
        ("cv", "dev", "dev"),
        ("cv/corpus/en/validated.tsv", None, "validated"),
        ("cv/corpus/*/train.tsv", None, "train"),
    ],
)
def test_common_voice_keeps_its_quotes_as_text(tmp_path, source, split, table):
    language = write_language(tmp_path / "cv/corpus/en")
    samples = prepared(tmp_path / source, tmp_path / "out", split=split)
    with (language / f"{table}.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    for sample, row in zip(samples, rows, strict=True):
        assert_same(sample["speech"], decoded((language / "clips" / row["path"]).read_bytes()))
        assert (sample["text"], sample["speaker"]) == (row.pop("sentence"), row.pop("client_id"))
        assert sample["metadata"] == row


def test_common_voices_mixed_rates_are_found_without_a_decoder(tmp_path, monkeypatch):
    language = write_language(tmp_path / "en", (48000, 48000, 32000, 48000))
    monkeypatch.delattr("shardprep.recipes.speech.decoding.AudioProber.native")
    with pytest.raises(shardprep.SourceError, match=r"(?s)line 4\) is 32000 Hz.*--resample"):
        prepared(language, tmp_path / "out")
    assert not list(tmp_path.glob("out/*.tar"))
    assert len(prepared(language, tmp_path / "resampled", resample=16000)) == 3


def test_languages_are_not_joined_unasked(tmp_path):
    shutil.copytree(write_language(tmp_path / "cv/de"), tmp_path / "cv/en")
    with pytest.raises(shardprep.SourceError, match="several languages, such as de and en") as said:
        prepared(tmp_path / "cv", tmp_path / "out")
    assert len(prepared(str(said.value).split("'")[-2], tmp_path / "out")) == 6


def test_a_json_sidecar_gives_texts_by_their_usual_names_or_by_choice(tmp_path):
    def sample(name, given, **options):
        members = {"a.flac": sound(0, "flac"), "a.json": json.dumps(given).encode()}
        write_tar(tmp_path / "a.tar", members)
        [found] = prepared(tmp_path / "a.tar", tmp_path / name, **options)
        return found["text"], found.get("speaker"), found["metadata"]

    given = {"sentence": "hi", "client_id": 7, "raw": "Hi!"}
    assert sample("usual", given) == ("hi", "7", {"raw": "Hi!"})
    assert sample("chosen", given, columns="text=raw") == ("Hi!", "7", {"sentence": "hi"})
    with pytest.raises(shardprep.SourceError, match="--columns text=sentence"):
        sample("two", given | {"transcript": "ho"})
    with pytest.raises(shardprep.OptionError, match='found "sentence"'):
        sample("absent", given, columns="text=words")


@pytest.mark.parametrize("source", ["loose", "loose/*.wav", "a.zip"])
def test_sidecars_are_read_wherever_the_audio_lies(tmp_path, source):
    files = {"a.wav": sound(0), "a.txt": b"hi\n", "a.json": b'{"speaker_id": 3, "room": "b"}'}
    (tmp_path / "loose").mkdir(), write_zip(tmp_path / "a.zip", files)
    for name, data in files.items():
        (tmp_path / "loose" / name).write_bytes(data)
    [sample] = prepared(tmp_path / source, tmp_path / "out")
    assert (sample["text"], sample["speaker"], sample["metadata"]) == ("hi", "3", {"room": "b"})


@pytest.fixture
def audiofolder(tmp_path):
    for split, numbers in {"train": (0, 1), "test": (2,)}.items():
        (folder := tmp_path / "corpus" / split).mkdir(parents=True)
        rows = "".join(f"{n}.wav,say {n},en\n" for n in numbers)
        (folder / "metadata.csv").write_text(f"file_name,transcription,language\n{rows}")
        for number in numbers:
            (folder / f"{number}.wav").write_bytes(sound(number))
    return tmp_path / "corpus"


def test_an_audiofolder_gives_its_metadata(audiofolder, tmp_path):
    expected = [(decoded(sound(n)).tolist(), f"say {n}", {"language": "en"}) for n in range(3)]
    samples = prepared(audiofolder, tmp_path / "a") + prepared(
        audiofolder, tmp_path / "b", split="test"
    )
    assert [(s["speech"].tolist(), s["text"], s["metadata"]) for s in samples] == expected


def test_a_released_dataset_goes_on_reading_its_folder_as_loose_audio(audiofolder):
    (audiofolder / "train/0.json").write_text("{}")
    found = encoded(shardprep.Speech(), audiofolder, dataset_facts={"sources": []})
    assert found.ids == ["test/2.wav", "train/0.wav", "train/1.wav"]
    assert found.survey.facts.keys() == {"sources", "sample_rates", "fields"}
    assert "test/metadata.csv" in found.survey.warnings[0]


@pytest.mark.slow
def test_published_corpora_in_a_bucket_give_the_same_samples(tmp_path, s3, bucket):
    write(hub(range(5)), tmp_path / "all/repo/data/train-00000-of-00001.parquet")
    write_language(tmp_path / "all/cv/en")
    s3.upload(tmp_path / "all", bucket)
    for number, source in enumerate(["repo", "cv", "cv/en", "cv/en/train.tsv"]):
        ours = prepared(f"{bucket}/{source}", tmp_path / f"bucket{number}")
        assert len(ours) >= 3
        assert_same(ours, prepared(tmp_path / "all" / source, tmp_path / f"disk{number}"))
