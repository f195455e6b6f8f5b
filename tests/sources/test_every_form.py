"""Every form of corpus reruns, repairs, merges and appends, on a disk and from a bucket."""

import gzip
import io
import json

import datasets
import numpy as np
import pytest
import soundfile
from lhotse import AudioSource, MonoCut, Recording, SupervisionSegment

import shardprep
from tests import processes
from tests.archives import shards_of, write_tar
from tests.recipes.docs.pages import small_recipe
from tests.recipes.speech.corpus import waveform
from tests.sources.test_coco import FILE, annotations
from tests.sources.test_hub import SMALL, png, write
from tests.sources.test_sidecars import lay_out

OLD = [0, 2, 4, 6, 8, 10]
NEW = [3, 11]  # One sorts among the old files, and one after them.


class Rows(shardprep.RowRecipe):
    name = "rows-of-every-form"

    def encode(self, row):
        file = row.get("image") or row.get("audio") or b""
        said = {name: value for name, value in row.items() if not isinstance(value, bytes)}
        return {"file": np.frombuffer(file, np.uint8), "said": said}


def text(n):
    return f"number {n} here"


def wav(n):
    soundfile.write(file := io.BytesIO(), waveform(n), 16000, format="WAV")
    return file.getvalue()


def media(kind, n):
    return png(n) if kind == "png" else wav(n)


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def delimited(rows, by=","):
    return "".join(by.join(row) + "\n" for row in [rows[0], *map(dict.values, rows)])


def batches(numbers):
    return enumerate(filter(None, (numbers[: len(OLD)], numbers[len(OLD) :])))


def embedded(kind, numbers):
    column, feature = ("image", datasets.Image) if kind == "png" else ("audio", datasets.Audio)
    cells = [{"bytes": media(kind, n), "path": f"{n}.{kind}"} for n in numbers]
    data = datasets.Dataset.from_dict({column: cells, "text": list(map(text, numbers))})
    return data.cast_column(column, feature(decode=False))


# Each form writes a corpus of these numbers into `root`, and returns the source.


def described(root, kind, numbers, name="metadata.jsonl", spell=jsonl):
    rows = [{"file_name": f"{n}.{kind}", "text": text(n)} for n in numbers]
    files = {f"train/{n}.{kind}": media(kind, n) for n in numbers}
    return lay_out(root, files | {f"train/{name}": spell(rows)})


def described_in_csv(root, kind, numbers):
    return described(root, kind, numbers, "metadata.csv", delimited)


def beside(kind, numbers, extension):
    said = {n: text(n) if extension == "txt" else json.dumps({"text": text(n)}) for n in numbers}
    return {
        name: data
        for n in numbers
        for name, data in [(f"{n}.{kind}", media(kind, n)), (f"{n}.{extension}", said[n].encode())]
    }


def txt_sidecars(root, kind, numbers):
    return lay_out(root, beside(kind, numbers, "txt"))


def json_sidecars(root, kind, numbers):
    return lay_out(root, beside(kind, numbers, "json"))


def class_folders(root, kind, numbers):
    return lay_out(root, {f"{text(n)}/a.{kind}": media(kind, n) for n in numbers})


def tars(root, kind, numbers):
    for at, some in batches(numbers):
        write_tar(root / f"{at}.tar", beside(kind, some, "txt"))
    return root


def parquet(root, kind, numbers):
    for at, some in batches(numbers):
        write(embedded(kind, some), root / f"data/train-{at:05}.parquet", group_rows=2)
    return root


def saved(root, kind, numbers):
    """It is saved anew as it grows, so only ids can tell which rows are new."""
    embedded(kind, numbers).add_column("id", list(map(str, numbers))).save_to_disk(root)
    return root


def coco(root, kind, numbers):
    files = {f"val2017/{n:012}.png": n for n in numbers}
    return lay_out(root, files | {FILE: annotations({n: [text(n)] for n in numbers})}) / FILE


def common_voice(root, kind, numbers):
    rows = [{"client_id": "ann", "path": f"{n}.wav", "sentence": text(n)} for n in numbers]
    clips = {f"en/clips/{n}.wav": wav(n) for n in numbers}
    return lay_out(root, clips | {"en/train.tsv": delimited(rows, "\t")})


def nemo(root, kind, numbers):
    rows = [
        {"audio_filepath": "long.wav", "offset": n / 10, "duration": 0.1, "text": text(n)}
        for n in numbers
    ]
    return lay_out(root, {"long.wav": wav(30), "train.json": jsonl(rows)}) / "train.json"


def cuts(root, kind, numbers):
    size = len(waveform(30))
    long = Recording("r", [AudioSource("file", [0], "long.wav")], 16000, size, size / 16000)
    said = {n: [SupervisionSegment("s", "r", 0, 0.1, text=text(n))] for n in numbers}
    rows = [MonoCut(f"c{n}", n / 10, 0.1, 0, said[n], recording=long).to_dict() for n in numbers]
    packed = gzip.compress(jsonl(rows).encode(), mtime=0)
    return lay_out(root, {"long.wav": wav(30), "cuts.jsonl.gz": packed}) / "cuts.jsonl.gz"


def beir(root, kind, numbers):
    qrels = [{"query-id": f"q{n}", "corpus-id": f"d{n}", "score": "1"} for n in numbers]
    files = {
        "corpus.jsonl": jsonl({"_id": f"d{n}", "text": text(n)} for n in numbers),
        "queries.jsonl": jsonl({"_id": f"q{n}", "text": f"what is {n}"} for n in numbers),
        "qrels/train.tsv": delimited(qrels, "\t"),
    }
    return lay_out(root, files)


def pairs(root, kind, numbers):
    rows = [{"question": f"what is {n}", "answer": text(n), "score": n / 20} for n in numbers]
    return lay_out(root, {"pairs.jsonl": jsonl(rows)}) / "pairs.jsonl"


ANY_MEDIA = [described, described_in_csv, txt_sidecars, json_sidecars, tars, parquet, saved]
FORMS = {
    "naflex": [*ANY_MEDIA, class_folders, coco],
    "docs": [*ANY_MEDIA, class_folders, coco],
    "speech": [*ANY_MEDIA, common_voice, nemo, cuts],
    "triples": [beir, pairs],
    "rows": [*ANY_MEDIA, class_folders, coco, common_voice, nemo, cuts, pairs],
}
QUICK = {
    "naflex": [described, txt_sidecars, parquet, coco],
    "speech": [tars, nemo],
    "triples": [beir],
    "rows": [common_voice],
}


def case(name, form):
    marks = () if form in QUICK.get(name, ()) else pytest.mark.slow
    return pytest.param((name, form), id=f"{name}-{form.__name__}", marks=marks)


every_form = pytest.mark.parametrize(
    "job", [case(name, form) for name, forms in FORMS.items() for form in forms], indirect=True
)


class Job:
    def __init__(self, folder, name, form):
        recipes = {"naflex": SMALL, "rows": Rows()}
        self.recipe = small_recipe(folder) if name == "docs" else recipes.get(name, name)
        self.folder, self.name, self.form = folder, name, form
        self.root = folder / "in"

    def write(self, numbers):
        """As when a corpus is synced, a file that is the same is left alone."""
        fresh = self.folder / f"fresh-{len(numbers)}"
        source = self.form(fresh, "wav" if self.name == "speech" else "png", numbers)
        for path in filter(lambda path: path.is_file(), fresh.rglob("*")):
            kept = self.root / path.relative_to(fresh)
            if not kept.exists() or kept.read_bytes() != path.read_bytes():
                lay_out(self.root, {path.relative_to(fresh): path.read_bytes()})
        return self.root / source.relative_to(fresh)

    def run(self, source, out, **options):
        size = 30 if self.name == "triples" else 4000
        out = self.folder / out
        return shardprep.prepare(self.recipe, source, out, workers=1, shard_size=size, **options)

    def samples(self, out):
        """Each sample as text, with its id."""
        samples = list(shardprep.open(self.folder / out))
        assert len({each["__id__"] for each in samples}) == len(samples)
        return [json.dumps(each, default=lambda tensor: tensor.tolist()) for each in samples]


@pytest.fixture
def job(request, tmp_path):
    with processes.real(False):
        yield Job(tmp_path, *request.param)


def surprises(summary):
    """`docs` remarks on plain captions, whatever their source."""
    expected = ("had no <image>", "no token to learn")
    return [each for each in summary.warnings if not any(map(each.__contains__, expected))]


@every_form
def test_a_job_reruns_repairs_and_merges(job):
    source, out = job.write(OLD), job.folder / "out"
    first = job.run(source, "out")
    assert (first.samples, first.rejected, surprises(first)) == (len(OLD), 0, [])
    assert first.shards > 1
    whole = shards_of(out)
    assert job.run(source, "out").shards_built == 0
    max(out.glob("shard-*.tar")).unlink()
    assert job.run(source, "out").shards_built == 1
    assert shards_of(out) == whole
    for part in ("1/2", "0/2"):
        job.run(source, "parts", part=part)
    shardprep.merge(job.folder / "parts")
    assert shards_of(job.folder / "parts") == whole


@every_form
def test_an_append_adds_the_new_samples_with_their_text(job):
    job.run(job.write(OLD), "out")
    source, out = job.write(OLD + NEW), job.folder / "out"
    appended = job.run(source, "out", append=True)
    assert appended.added == len(NEW)
    # The old rows of a table that was saved anew are not compared, and a warning counts them.
    assert len(surprises(appended)) == (job.form is saved)
    job.run(source, "anew")
    samples = job.samples("out")
    assert sorted(samples) == sorted(job.samples("anew"))
    assert not job.run(source, "out", append=True).added
    if job.name != "triples":  # Its text is tokens.
        for n in OLD + NEW:
            assert sum(text(n) in each for each in samples) == 1
    whole = shards_of(out)
    for shard in out.glob("shard-*.tar"):
        shard.unlink()
    if job.name == "triples" or job.form is saved:  # The file of the older shards has changed.
        with pytest.raises(shardprep.JobError, match="this source cannot rebuild it"):
            job.run(source, "out", append=True)
    else:
        job.run(source, "out", append=True)
        assert shards_of(out) == whole


@pytest.mark.slow
@every_form
def test_a_bucket_gives_what_a_disk_gives(job, s3, bucket):
    assert s3.endpoint.startswith("http://127.0.0.1:")
    source = job.write(OLD)
    url = str(source).replace(str(job.root), f"{bucket}/in")
    s3.upload(job.root, f"{bucket}/in")
    job.run(source, "disk")
    job.run(url, "out")
    assert shards_of(job.folder / "out") == shards_of(job.folder / "disk")
    assert job.run(url, "out").shards_built == 0
    job.write(OLD + NEW)
    s3.upload(job.root, f"{bucket}/in")
    job.run(source, "disk", append=True)
    assert job.run(url, "out", append=True).added == len(NEW)
    assert job.samples("out") == job.samples("disk")
