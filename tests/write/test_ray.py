"""The Ray engine, on real clusters on the loopback interface."""

import os
import pickle
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

import shardprep
from scripts.servers.ray_cluster import ray_cluster
from shardprep.storage import LocalFolder
from shardprep.write.engines.ray_worker import variables_to_adopt
from tests.commands import contents
from tests.recipes.examples import EXAMPLES
from tests.write.jobs import (
    NAMES,
    PATIENCE,
    SHARD_SIZE,
    Job,
    contents_at,
    ending,
    grow,
    is_running,
    wait_until,
)
from tests.write.notes import Notes

pytestmark = pytest.mark.slow

NOTEBOOK = """
import dataclasses, os, pickle, sys
import numpy, ray, shardprep
from shardprep.interface import Input, Recipe, Record

ray.init()
for name, (recipe, source) in pickle.load(sys.stdin.buffer).items():
    shardprep.prepare(recipe, os.path.relpath(source), f"{name}/ray", engine="ray")

@dataclasses.dataclass(frozen=True)
class Greeting(Recipe):
    name, needs_source, collator = "greeting", False, None

    def scan(self, source, survey):
        yield Input("only", "only", 1)

    def encoder(self, source, survey):
        import words
        text = f"{words.GREETING} on {os.environ['OMP_NUM_THREADS']} thread".encode()
        return lambda item: [Record([item.id], {"text": numpy.frombuffer(text, "u1")})]

os.mkdir("own")
sys.path.append("own")
for greeting in ("hello", "good morning"):
    with open("own/words.py", "w") as module:
        module.write(f"GREETING = {greeting!r}")
    shardprep.prepare(Greeting(), None, greeting, engine="ray")
assert ray.get(ray.remote(lambda: "alive").remote()) == "alive"
"""


@contextmanager
def reached(cluster):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {**cluster.variables, "RAY_ADDRESS": cluster.address}.items():
            patch.setenv(name, value)
        yield cluster


@pytest.fixture(scope="module")
def shared_cluster():
    with ray_cluster(head_cpus=2, OMP_NUM_THREADS="8") as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    with reached(shared_cluster):
        yield shared_cluster


def customized(folder, code):
    """A PYTHONPATH under which every interpreter first runs `code`."""
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(code)
    return str(folder)


def said(process, status):
    """Its lines, but for the progress that a slow run prints."""
    return [line for line in ending(process, status).splitlines() if " of 6, " not in line]


def test_a_notebooks_ray_gives_local_bytes_for_every_recipe_and_each_job_starts_afresh(
    cluster, tmp_path
):
    jobs = {}
    for name, example in EXAMPLES.items():
        (tmp_path / name).mkdir()
        jobs[name] = example(tmp_path / name)
        shardprep.prepare(*jobs[name], tmp_path / name / "local", workers=1)
    notebook = [sys.executable, "-c", NOTEBOOK]
    subprocess.run(notebook, input=pickle.dumps(jobs), cwd=tmp_path, timeout=300, check=True)
    for name in EXAMPLES:
        assert contents(tmp_path / name / "ray") == contents(tmp_path / name / "local")
    for greeting in ("hello", "good morning"):
        shard = (tmp_path / greeting / "shard-000000.tar").read_bytes()
        assert f"{greeting} on 1 thread".encode() in shard


def test_a_job_finishes_whole_and_in_silence_when_a_node_is_killed(cluster, job, clean, capfd):
    node, firsts = cluster.add_node(1), NAMES[::2]
    job.order("hold", *firsts)
    with ThreadPoolExecutor() as pool:
        try:
            running = pool.submit(job.run, engine="ray", workers=None)
            holders = {job.worker_at(name): name for name in firsts}
            (lost,) = (holders[pid] for pid in node.pids() if pid in holders)
        finally:
            node.kill()
            job.release()
        running.result(PATIENCE)
    assert job.encoded() == sorted([*NAMES, lost])
    assert contents(job.out) == clean
    assert capfd.readouterr() == ("", "")


@dataclass(frozen=True, kw_only=True)
class NotesWithScratch(Notes):
    def scan(self, source, survey):
        os.rmdir(survey.scratch)  # Another machine does not have it.
        return super().scan(source, survey)

    def encoder(self, source, survey):
        Path(survey.scratch, "copy").touch()
        Path(self.control, "scratch").write_text(survey.scratch)
        return super().encoder(source, survey)


def test_nodes_write_to_a_bucket_with_the_drivers_keys_and_keep_neither_keys_nor_scratch(
    cluster, job, bucket, clean
):
    recipe = NotesWithScratch(control=str(job.control))
    shardprep.prepare(recipe, job.source, bucket, shard_size=SHARD_SIZE, engine="ray")
    assert contents_at(bucket) == clean
    scratch = Path((job.control / "scratch").read_text())
    assert (scratch.parent, scratch.exists()) == (cluster.nodes[0].temporary, False)
    logs = b"".join(path.read_bytes() for path in cluster.folder.rglob("*") if path.is_file())
    assert b"SHARDPREP_RUN" in logs
    assert os.environ["AWS_SECRET_ACCESS_KEY"].encode() not in logs


def test_a_node_never_blends_its_own_credentials_with_the_drivers(tmp_path):
    keys = {"AWS_ACCESS_KEY_ID": "a", "AWS_SESSION_TOKEN": "b"}
    rest = {"AWS_ENDPOINT_URL": "http://store", "FSSPEC_S3_ANON": "false"}
    absent = dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), f"{tmp_path}/none")
    drivers = keys | rest | absent | {"AWS_PROFILE": "mine"}
    assert variables_to_adopt(drivers, {}) == keys | rest
    assert variables_to_adopt(drivers, {"AWS_ACCESS_KEY_ID": "own"}) == rest
    assert variables_to_adopt(drivers, {"AWS_ROLE_ARN": "own"}) == rest


def test_a_part_and_an_append_give_the_local_bytes_with_no_more_workers_than_asked(
    cluster, job, tmp_path_factory
):
    twin = Job(tmp_path_factory.mktemp("twin"))
    for each, engine in ((twin, "local"), (job, "ray")):
        each.run(part="0/2")
        each.run(part="1/2", engine=engine)
        shardprep.merge(each.out)
        grow(each)
        each.run(append=True, engine=engine, workers=1)
    assert contents(job.out) == contents(twin.out)
    lines = (job.control / "log").read_text().splitlines()
    assert len(lines) > 2
    assert lines == sorted(lines)


def test_a_failure_stops_later_shards_and_the_local_engine_resumes(cluster, job, clean):
    job.order("hold", "2.txt", "4.txt")
    job.order("bug", "3.txt")
    process = job.start("--engine", "ray", workers=2)
    held = job.worker_at("4.txt")
    (job.control / "2.txt.hold").unlink()
    assert ending(process, 1).endswith(
        "3.txt: the recipe failed with ZeroDivisionError: a mistake\n"
    )
    wait_until(lambda: not is_running(held))
    job.release()
    job.run()
    assert (job.encoded(), contents(job.out)) == (NAMES[2:], clean)


def test_a_decoder_that_hangs_costs_that_one_input(cluster, job):
    job.order("spin", "1.txt")
    summary = job.run(engine="ray", input_timeout=1)
    assert (summary.samples, summary.rejected) == (5, 1)
    assert '"1.txt"' in (job.out / "rejected.jsonl").read_text()


def test_a_disk_that_a_node_does_not_share_is_refused_before_any_work(cluster, job, monkeypatch):
    write = LocalFolder.write

    def write_unseen(folder, name, data):
        if not name.startswith(".work"):
            write(folder, name, data)

    monkeypatch.setattr(LocalFolder, "write", write_unseen)
    with pytest.raises(shardprep.StorageError, match=r"does not share\.\nWrite to a bucket"):
        job.run(engine="ray")
    assert job.encoded() == []


def test_a_cluster_that_cannot_do_the_job_says_why(job, tmp_path, monkeypatch):
    with ray_cluster(head_cpus=0) as cluster, reached(cluster):
        with pytest.raises(shardprep.JobError, match="has no CPU"):
            job.run(engine="ray")
        hidden = "import sys\nif 'worker.py' in sys.orig_argv[1]: sys.modules['shardprep'] = None"
        cluster.add_node(1, PYTHONPATH=customized(tmp_path / "bare", hidden))
        with pytest.raises(shardprep.JobError, match="cannot import shardprep"):
            job.run(engine="ray")
        older = customized(tmp_path / "older", "import ray; ray.__version__ = '2.0.1'")
        monkeypatch.setenv("PYTHONPATH", older)
        with pytest.raises(shardprep.JobError, match=r"Ray: 2\.0\.1 .*\nInstall the cluster's"):
            job.run(engine="ray")


def test_an_address_that_leads_nowhere_is_refused(job, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1")
    with pytest.raises(shardprep.OptionError, match=r"'127\.0\.0\.1' is not the address"):
        job.run(engine="ray")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(shardprep.JobError, match=f"no Ray cluster answers at {address}"):
            job.run(engine="ray", ray_address=address)


@pytest.mark.parametrize("interrupted", [False, True])
def test_a_cluster_of_its_own_stays_on_loopback_and_leaves_nothing(
    job, clean, monkeypatch, interrupted
):
    for name in [name for name in os.environ if name.startswith("RAY_")]:
        monkeypatch.delenv(name)
    job.order("hold", "2.txt")
    process = job.start("--engine", "ray")
    job.worker_at("2.txt")
    family = psutil.Process(process.pid).children(recursive=True)
    words, hosts = [], set()
    for member in family:
        with suppress(psutil.NoSuchProcess):
            words += member.cmdline()
            hosts |= {each.laddr.ip.removeprefix("::ffff:") for each in member.net_connections()}
    assert hosts == {"127.0.0.1"}
    assert not any(word.endswith("dashboard.py") for word in words)
    folder = next(word.partition("=")[2] for word in words if word.startswith("--temp_dir="))
    if interrupted:
        os.killpg(process.pid, signal.SIGINT)
        assert said(process, 130) == ["Interrupted. Run the same command again to resume."]
    else:
        job.release()
        assert said(process, 0)[0].startswith("Prepared")
        assert contents(job.out) == clean
    wait_until(lambda: not any(is_running(member.pid) for member in family))
    assert not os.path.exists(folder)
    assert not (job.out / ".work").exists()


PRIVATE_PARTS = """
import inspect
from ray._private import node, services, state
from ray.core.generated.autoscaler_pb2 import ClusterConfig

assert callable(services.start_api_server)
assert "services.start_api_server(" in inspect.getsource(node.Node.start_api_server)
assert callable(state.state.get_cluster_config)
group = ClusterConfig().node_group_configs.add()
assert (group.name, group.max_count, dict(group.resources)) == ("", 0, {})
"""


def test_ray_still_has_the_private_parts_that_omit_its_dashboard_and_find_an_autoscaler():
    subprocess.run([sys.executable, "-c", PRIVATE_PARTS], timeout=PATIENCE, check=True)
