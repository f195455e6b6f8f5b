import gzip
import pickle

import pyarrow
import pyarrow.parquet
import pytest

import shardprep
from shardprep.errors import JobError, StorageError
from shardprep.interface import Record, Survey
from shardprep.storage import RemoteOptions
from shardprep.storage.files import use_options
from tests.commands import contents
from tests.recipes.triples import plain

pytestmark = pytest.mark.slow

ROWS = plain.make_rows(200)


@pytest.fixture
def files(tmp_path, s3, bucket):
    folder = tmp_path / "files"
    folder.mkdir()
    long = ["long", "word " * 9000, "row"]
    text = plain.write_rows(folder / "rows.tsv", [*ROWS, ["bad"], long, *ROWS]).read_bytes()
    (folder / "rows.gz").write_bytes(gzip.compress(text))
    columns = dict(zip(["query", "positive", "negative"], zip(*ROWS, strict=True), strict=True))
    pyarrow.parquet.write_table(pyarrow.table(columns), folder / "rows.parquet", row_group_size=70)
    plain.write_rows(folder / "ids.tsv", [[str(n), str(n), str(n + 1)] for n in range(200)])
    plain.write_rows(folder / "queries.tsv", [[str(n), row[0]] for n, row in enumerate(ROWS)])
    passages = "".join(f"{n}\t{row[1]}\n" for n, row in enumerate(ROWS))
    (folder / "collection.gz").write_bytes(gzip.compress(passages.encode()))
    s3.upload(folder, bucket)
    return folder


def recipe_for(name, root):
    texts = {"queries": f"{root}/queries.tsv", "collection": f"{root}/collection.gz"}
    return shardprep.Triples(**texts if name == "ids.tsv" else {})


def scanned(name, root, tmp_path):
    """The inputs, and an encoder on a machine that has nothing of the scan's."""
    recipe, survey = recipe_for(name, root), Survey(scratch=str(tmp_path / "driver"))
    inputs = list(recipe.scan(f"{root}/{name}", survey))
    survey = pickle.loads(pickle.dumps(survey))
    survey.scratch = str(tmp_path / "worker/scratch")
    return inputs, recipe.encoder("", survey)


def encode(encoder, inputs):
    encoder.prefetch(inputs)
    results = (result for item in inputs for result in encoder(item))
    return sum(len(result.ids) for result in results if isinstance(result, Record))


@pytest.mark.parametrize("name", ["rows.tsv", "rows.gz", "rows.parquet", "ids.tsv"])
def test_a_bucket_gives_the_dataset_that_a_disk_gives(files, bucket, tmp_path, name):
    for root, out in [(files, "disk"), (bucket, "bucket")]:
        recipe = recipe_for(name, root)
        shardprep.prepare(recipe, f"{root}/{name}", tmp_path / out, workers=1, shard_size="30kB")
    assert contents(tmp_path / "bucket") == contents(tmp_path / "disk")


def test_a_worker_fetches_the_texts_for_itself(files, bucket, tmp_path):
    inputs, encoder = scanned("ids.tsv", bucket, tmp_path)
    assert encode(encoder, inputs) == 199


def test_the_scan_and_a_span_fetch_little_of_a_large_file(s3, proxy, bucket, tmp_path):
    size = plain.write_rows(tmp_path / "large.tsv", ROWS * 200).stat().st_size
    s3.upload(tmp_path, bucket)
    with use_options(RemoteOptions(s3.options(proxy.endpoint))):
        inputs, encoder = scanned("large.tsv", bucket, tmp_path)
        assert proxy.counts().body_bytes < size / 8
        proxy.reset()
        assert encode(encoder, inputs[10:14]) > 0
        assert proxy.counts().requests == 4 + 1
        wanted = inputs[13].payload[1] - inputs[10].payload[0]
        assert proxy.counts().body_bytes < 1.05 * wanted


@pytest.mark.parametrize("name", ["rows.tsv", "rows.gz", "rows.parquet"])
def test_a_network_fault_is_not_blamed_on_the_file(files, s3, proxy, bucket, tmp_path, name):
    with use_options(RemoteOptions(s3.options(proxy.endpoint), retries=0)):
        inputs, encoder = scanned(name, bucket, tmp_path)
        proxy.configure(drop_every=1)
        with pytest.raises(StorageError, match="network"):
            encode(encoder, inputs)


def test_an_object_that_is_replaced_fails_the_job(files, s3, bucket, tmp_path):
    inputs, encoder = scanned("rows.tsv", bucket, tmp_path)
    plain.write_rows(files / "rows.tsv", ROWS * 3)
    s3.upload(files, bucket)
    with pytest.raises(JobError, match=r"rows\.tsv changed"):
        encode(encoder, inputs)
