import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from PIL import Image

import shardprep
from shardprep.errors import JobError, StorageError
from shardprep.interface import Survey
from shardprep.storage import RemoteOptions, open_folder, use_options
from shardprep.storage.prefetch import JoinedRanges
from tests.archives import files_in, prepared, shards_of, write_img2dataset, write_tar, write_zip
from tests.commands import contents
from tests.corpora import write_photos
from tests.recipes.docs.pages import small_recipe
from tests.recipes.patches.frames import write_frames

pytestmark = pytest.mark.slow

NAFLEX = shardprep.Naflex(max_patches=4)


@pytest.fixture
def root(tmp_path):
    """Loose images and pages, archives, and a manifest."""
    names = write_photos(root := tmp_path / "in", 6)
    write_zip(root / "some.zip", files_in(root))
    write_img2dataset(root / "shards", [0, 1])
    pages = [Image.new("L", (72, 144), shade) for shade in (0, 255)]
    pages[0].save(root / "class-0.pdf", save_all=True, append_images=pages[1:])
    (root / names[0]).rename(root / "no extension+%41")
    (root / ".hidden").mkdir()
    for name in ("empty.jpg", "README", ".hidden/a.jpg", ".hidden/b.jpg"):
        (root / name).touch()
    paths = [*names, "class-1/../no extension+%41", "class-2", "class-0.pdf", "class-0.pdf"]
    rows = (json.dumps({"image_path": path, "text": "read"}) for path in paths)
    (root / "rows.jsonl").write_text("\n".join(rows))
    return root


@pytest.fixture
def through_proxy(s3, bucket, proxy, monkeypatch):
    monkeypatch.setattr("shardprep.storage.retry.FIRST_PAUSE", 1e-5)
    with use_options(RemoteOptions(s3.options(proxy.endpoint), retries=4)):
        yield proxy


def encode(source, before=lambda: None):
    survey = Survey()
    inputs = [item for item in NAFLEX.scan(source, survey) if not item.problem]
    encoder = NAFLEX.encoder(source, survey)
    before()
    encoder.prefetch(inputs)
    return [encoder(item)[0].arrays["patches"].tobytes() for item in inputs]


@pytest.mark.parametrize(
    ("name", "source"),
    [
        *[(name, source) for name in ("naflex", "docs") for source in ("", "rows.jsonl")],
        ("naflex", "{shards/0000?.tar,class-1,absent.tar}"),
        ("patches", "frames"),
        ("patches", "frames.tar"),
    ],
)
def test_a_bucket_gives_the_dataset_that_a_disk_gives(s3, bucket, root, tmp_path, name, source):
    recipe = {"naflex": NAFLEX, "docs": small_recipe(tmp_path)}.get(name)
    if name == "patches":
        recipe = shardprep.Patches(patch_size=8, jitter=2)
        frames = write_frames(root / "frames", [(40, 40), (50, 40), (40, 50)])
        (frames / "input/1.png").rename(frames / "input/1.apng")
        (frames / "mask/2.png").unlink()
        write_tar(root / "frames.tar", files_in(frames))
    s3.upload(root, bucket)
    samples, rejected = prepared(f"{bucket}/{source}", tmp_path / "remote", recipe)
    prepared(f"{root}/{source}", tmp_path / "local", recipe)
    assert len(samples) > 5
    assert rejected
    assert contents(tmp_path / "remote") == contents(tmp_path / "local")


def test_a_data_root_and_a_row_may_each_be_a_url(s3, bucket, root, tmp_path):
    s3.upload(root, bucket)
    names = ["class-1/0001.jpg", "class-2/0002.jpg"]
    for number, data_root in enumerate([root, bucket, f"{bucket}/some.zip"]):
        rows = [{"image_path": names[0]}, {"image_path": f"{bucket}/{names[1]}"}]
        recipe = shardprep.Naflex(max_patches=4, data_root=data_root)
        assert len(prepared(rows, tmp_path / str(number), recipe)[0]) == 2
        assert shards_of(tmp_path / str(number)) == shards_of(tmp_path / "0")


def test_an_output_inside_the_source_is_not_scanned(s3, bucket, root, through_proxy):
    s3.upload(root, bucket)
    found = [item.id for item in NAFLEX.scan(bucket, Survey(output=f"{bucket}/class-1"))]
    assert {name[:8] for name in found if name.startswith("class")} == {"class-0/", "class-2/"}


def test_requests_do_not_grow_with_the_files_or_members(s3, bucket, tmp_path, through_proxy):
    write_photos(tmp_path / "loose", 30)
    write_img2dataset(tmp_path / "shards", [0], each=200)
    s3.upload(tmp_path, bucket)
    for source, inputs, most in [("loose", 30, 4), ("shards/00000.tar", 200, 8)]:
        through_proxy.reset()
        assert len(list(NAFLEX.scan(f"{bucket}/{source}", Survey()))) == inputs
        assert through_proxy.counts().requests <= most
    assert len(encode(f"{bucket}/shards", through_proxy.reset)) == 200
    assert through_proxy.counts().requests == 2


def test_a_worker_reads_ahead_within_its_budget(monkeypatch):
    asked, together = [], threading.Barrier(4, timeout=30)

    def read(url, start, stop):
        asked.append(url)
        together.wait()  # Passes only if four requests are in flight.
        return url.encode().ljust(stop)

    monkeypatch.setattr("shardprep.storage.prefetch.BUDGET", 300)
    ahead = JoinedRanges([[(name, 0, 100)] for name in "abcdefgh"], read)
    assert ahead.read(0, ("a", 0, 100)).strip() == b"a"
    assert sorted(asked) == list("abcd")
    assert ahead.read(4, ("e", 0, 100)).strip() == b"e"


def test_passing_faults_change_nothing_and_lasting_ones_fail(s3, bucket, root, through_proxy):
    for name in ("empty.jpg", "class-0.pdf"):
        (root / name).unlink()
    s3.upload(root, bucket)
    through_proxy.configure(drop_every=7, truncate_every=11)
    assert encode(bucket) == encode(str(root))
    assert through_proxy.counts().faults > 3
    for match in ("0001.jpg", "00001.tar", "some.zip"):
        through_proxy.reset()
        with pytest.raises(StorageError, match=match):
            encode(bucket, partial(through_proxy.configure, drop_every=1, match=match))
    with pytest.raises(StorageError, match=r"some\.zip"):
        list(NAFLEX.scan(bucket, Survey()))


@pytest.mark.parametrize("name", ["class-1/0001.jpg", "shards/00000.tar"])
def test_an_object_that_changes_after_the_scan_fails_the_job(s3, bucket, root, through_proxy, name):
    s3.upload(root, bucket)
    longer = (root / name).read_bytes() + b"\0"
    with pytest.raises(JobError, match=f"{name} changed"):
        encode(f"{bucket}/{name.split('/')[0]}", lambda: open_folder(bucket).write(name, longer))


def test_credentials_reach_the_server_but_not_the_dataset(root, tmp_path):
    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            return super().do_GET() if "token=sesame" in self.path else self.send_error(403)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=root)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        start = f"http://me:hunter2@127.0.0.1:{server.server_port}"
        names = ["class-1/0001.jpg", "absent.jpg", "empty.jpg", "class-2/0002.jpg"]
        paths = [f"{start}/{name}?token=sesame" for name in names] + ["no extension+%41"]
        (root / "web.csv").write_text("\n".join(["image_path", *paths]))
        samples, rejected = prepared(f"{start}/web.csv?token=sesame", out := tmp_path / "out")
        plan = repr(list(NAFLEX.scan(f"{start}/web.csv?token=sesame", Survey()))).encode()
        server.shutdown()
    assert (list(samples), list(rejected)) == (
        ["0", "3", "4"],
        ["web.csv line 3", "web.csv line 4"],
    )
    assert samples["3"]["patches"].equal(NAFLEX.preprocess(root / names[3])["patches"])
    assert b"0002.jpg" in plan
    stored = b"".join([plan, *files_in(out).values()])
    assert b"hunter2" not in stored
    assert b"sesame" not in stored
