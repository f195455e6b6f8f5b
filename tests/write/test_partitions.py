"""A plan that is made in partitions, by workers, is the plan that the driver makes alone."""

import json
import os
import re
import threading
from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import shardprep
from scripts.corpora.published import tiny_images, write_parquet, write_tar
from shardprep.sources import partitions
from shardprep.storage import open_folder
from shardprep.write import engines, pages, partition, run, scan
from shardprep.write.plan import IdSet, read_plan
from tests.commands import contents, rejections
from tests.corpora import write_files
from tests.recipes.docs.pages import small_recipe

SMALL = shardprep.Naflex(patch_size=4, max_patches=1)
[(_, PNG)] = tiny_images(1)


@pytest.fixture(autouse=True)
def reports(monkeypatch):
    """Make partitions and pages tiny, have workers report last first, and gather the reports."""
    monkeypatch.setattr(partitions, "PARTITION_ROWS", 3)
    monkeypatch.setattr(pages, "PAGE_INPUTS", 4)
    monkeypatch.setattr(scan, "SECONDS_ALONE", {"local": 0, "ray": 0})
    gathered, run_tasks = [], run.run_tasks

    def backwards(*arguments):
        gathered.extend(reports := list(run_tasks(*arguments)))
        yield from reversed(reports)

    monkeypatch.setattr(run, "run_tasks", backwards)
    return gathered


def planned(reports):
    return [bool(getattr(report, "findings", None)) for report in reports]


def assert_alike(tmp_path, source, recipe=SMALL, **settings):
    alone = shardprep.prepare(recipe, source, tmp_path / "alone", workers=1, **settings)
    assert shardprep.prepare(recipe, source, tmp_path / "shared", workers=2, **settings) == alone
    assert contents(tmp_path / "shared") == contents(tmp_path / "alone")
    plans = [read_plan(open_folder(tmp_path / name)) for name in ("alone", "shared")]
    assert plans[0].spec == plans[1].spec
    return alone


@pytest.fixture
def tree(tmp_path):
    """Only late files have captions, and stray text lies in several partitions."""
    files = {f"{folder}/{number}.png": PNG for folder in "abc" for number in range(5)}
    files |= {f"c/{number}.txt": b"a caption" for number in range(5)}
    files |= {f"{folder}/{name}": b"x" for folder in "abc" for name in ("2b.txt", "3b.txt", ".git")}
    root = write_files(tmp_path / "tree", files)
    (root / "b/gone.png").symlink_to("nothing")
    for name in ("b/1.tar", "d.tar"):
        write_tar(root / name, [("k.png", PNG), ("k.txt", b"packed"), ("list.csv", b"x")])
    return root


def write_tables(root, count=5, further=lambda table: []):
    """Rows go by their numbers, which pass 10, except for those that have an id."""
    write_files(root / "media", {"é.png": PNG})
    for table in range(count):
        rows = [{"image_path": "é.png", "caption": f'"], ["{table}' * 40}] * 2
        rows += [{"image_path": ["é.png", "lost.png"]}, *further(table)]
        rows += [{"image_path": "é.png", "id": f"name {table % 3}"}]
        write_files(root, {f"tables/{table}.jsonl": "\n".join(map(json.dumps, rows)).encode()})
    return root / "tables", shardprep.Naflex(patch_size=4, max_patches=1, data_root=root / "media")


@pytest.mark.parametrize("pattern", ["", "*/*.png", "**"])
def test_a_folder_keeps_its_sidecars_warnings_and_counts(tmp_path, tree, reports, pattern):
    summary = assert_alike(tmp_path, tree / pattern)
    assert planned(reports).count(True) >= 3
    assert re.search(r"is not read: .* and \d more", summary.warnings[0])
    samples = {each["__id__"]: each for each in shardprep.open(tmp_path / "shared")}
    assert {samples[f"c/{n}.png"]["metadata"]["caption"] for n in range(5)} == {"a caption"}


def test_rows_are_numbered_on_through_the_tables(tmp_path, reports):
    assert_alike(tmp_path, *write_tables(tmp_path))
    assert planned(reports) == [True] * 4
    ids = [each["__id__"] for each in shardprep.open(tmp_path / "shared")]
    assert ids[-7:] == ["name 2", "12", "13", "14#0", "16", "17", "18#0"]
    assert len(rejections(tmp_path / "shared")) == 5 + 2


def test_a_fact_that_one_partition_turns_on_stays_on(tmp_path):
    scored = [{"image_path": "é.png", "score": 1}]
    assert_alike(tmp_path, *write_tables(tmp_path, further=lambda table: scored * (table == 2)))
    assert read_plan(open_folder(tmp_path / "shared")).spec.facts["scores"] is True


def test_docs_tells_its_workers_of_every_page(tmp_path, tree, reports):
    recipe, seen = small_recipe(tmp_path), []
    for workers in (1, 2):
        survey = shardprep.Survey()
        job = run.Run(
            recipe,
            str(tree),
            run.Settings(workers=workers),
            shardprep.Progress(),
            run.LockedOutput(open_folder(tmp_path / "out"), str(tmp_path)),
            survey,
        )
        seen.append((list(pages.each_input(job.scan())), survey.for_workers.keys, survey.facts))
    assert json.dumps(seen[0][0]) == json.dumps(seen[1][0])
    assert seen[0][1:] == seen[1][1:]
    assert len(seen[1][1]) == 17
    assert planned(reports).count(True) >= 3


def test_the_earliest_error_is_raised_as_it_is_by_the_driver_alone(tmp_path):
    source, recipe = write_tables(tmp_path)
    for table in (2, 4):
        (source / f"{table}.jsonl").write_text('{"colour": "red"}\n' * 30)
    said = []
    for workers in (1, 2):
        with pytest.raises(shardprep.SourceError, match=r"2\.jsonl") as raised:
            shardprep.prepare(recipe, source, tmp_path / "out", workers=workers)
        said.append(str(raised.value))
    assert said[0] == said[1]


def test_a_folder_that_cannot_be_listed_fails_the_job(tmp_path, tree, monkeypatch):
    def scandir(path, listed=os.scandir):
        if str(path).endswith("c/"):
            raise PermissionError(13, "Permission denied")
        return listed(path)

    monkeypatch.setattr("shardprep.sources.detect._FOLDER_LAYOUTS", ())
    monkeypatch.setattr("shardprep.sources.detect._FILES_GLANCED_AT", 1)
    monkeypatch.setattr(os, "scandir", scandir)
    with pytest.raises(shardprep.ShardprepError, match=r"tree/c/"):
        shardprep.prepare(SMALL, tree, tmp_path / "out", workers=2)


def test_the_driver_plans_what_is_too_large_for_a_reply(tmp_path, reports, monkeypatch):
    monkeypatch.setattr(partition, "MOST_INPUTS", 5)
    more = [{"image_path": "é.png"}]
    assert_alike(tmp_path, *write_tables(tmp_path, further=lambda table: more * (table == 2)))
    assert planned(reports) == [True, False, True, True]


def test_the_driver_plans_rows_whose_urls_are_withheld(tmp_path, reports):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "media")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        signed = [{"image_path": f"http://127.0.0.1:{server.server_port}/%C3%A9.png?token=1"}]
        source, recipe = write_tables(tmp_path, further=lambda table: signed * (table == 2))
        try:
            assert assert_alike(tmp_path, source, recipe).rejected == 5 + 2
        finally:
            server.shutdown()
    assert planned(reports) == [True, False, True, True]


def test_an_interrupted_plan_ends_its_workers_at_once(tmp_path, tree, monkeypatch):
    ended = []

    def watched(*arguments):
        try:
            yield from engines.run_tasks(*arguments)
        finally:
            ended.append(True)

    def interrupt(packed, ids, first):
        if first > 8:
            raise KeyboardInterrupt

    monkeypatch.setattr(run, "run_tasks", watched)
    monkeypatch.setattr(IdSet, "extend", interrupt)
    with pytest.raises(KeyboardInterrupt) as kept:  # As a notebook keeps its traceback.
        shardprep.prepare(SMALL, tree, tmp_path / "out", workers=2)
    assert kept.traceback
    assert ended


def test_an_append_finds_the_same_new_inputs(tmp_path, tree, reports):
    assert_alike(tmp_path, tree)
    write_files(tree, {"b/9.png": PNG})
    reports.clear()
    assert assert_alike(tmp_path, tree, append=True).added == 1
    assert any(planned(reports))


@dataclass(frozen=True, kw_only=True)
class EverySecond(shardprep.Naflex):
    name = "every-second"

    def plan(self, source, survey):
        return (item for at, item in enumerate(super().plan(source, survey)) if at % 2)


def test_no_worker_plans_a_small_source_a_limit_or_a_subclass(tmp_path, tree, reports, monkeypatch):
    assert shardprep.prepare(SMALL, tree, tmp_path / "limit", workers=2, limit=4).samples == 4
    shardprep.estimate(EverySecond(patch_size=4, max_patches=1), tree, workers=2)
    monkeypatch.setattr(partitions, "PARTITION_ROWS", 4096)
    shardprep.prepare(SMALL, tree, tmp_path / "small", workers=2)
    assert not reports


def test_shards_end_between_row_groups_of_a_run(tmp_path):
    table = write_parquet(tmp_path / "rows.parquet", tiny_images(2350), captions=False)
    weight = next(SMALL.scan(str(table), shardprep.Survey())).weight
    settings = {"shard_size": 300 * weight, "part": "7/8", "workers": 1}
    assert shardprep.prepare(SMALL, table, tmp_path / "out", **settings).samples == 250
    plan = read_plan(open_folder(tmp_path / "out"))
    assert plan.bounds.tolist() == [*range(0, 2350, 300), 2350]
    assert [item.id for item in plan.inputs()] == list(map(str, range(2350)))


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["local", "ray"])
def test_real_workers_plan_alike(tmp_path, tree, reports, engine, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr(pages, "PAGE_INPUTS", 512)
    alone = shardprep.prepare(SMALL, tree, tmp_path / "alone", workers=1)
    assert shardprep.prepare(SMALL, tree, tmp_path / "shared", workers=2, engine=engine) == alone
    assert contents(tmp_path / "shared") == contents(tmp_path / "alone")
    assert planned(reports).count(True) >= 3


@pytest.mark.slow
def test_workers_list_the_tars_in_a_bucket(tmp_path, s3, bucket, reports, monkeypatch):
    assert os.environ["AWS_ENDPOINT_URL_S3"] == f"http://127.0.0.1:{s3.port}"
    assert os.environ["AWS_EC2_METADATA_DISABLED"] == "true"
    monkeypatch.setattr(pages, "PAGE_INPUTS", 512)
    for number in range(9):
        write_tar(tmp_path / f"tars/{number}.tar", tiny_images(2))
    s3.upload(tmp_path / "tars", bucket)
    assert assert_alike(tmp_path, bucket).samples == 18
    assert planned(reports) == [True, True]
