"""`--storage-option` reaches every command's file system, and no secret reaches anything else."""

import ast
import json
import shlex
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest
from PIL import Image

import shardprep
from shardprep.cli.storage import as_flags, as_python, storage_options
from shardprep.errors import StorageError
from tests.commands import prep


def parsed(*pairs):
    with storage_options(pairs) as options:
        return options


def test_values_are_json_or_else_text_and_dots_nest_keys():
    assert parsed("anon=true", "a.b=3", 'a.c="3"', "d=x=y", "e=NaN", 'f={"g": [1]}', "h=") == {
        "anon": True,
        "a": {"b": 3, "c": "3"},
        "d": "x=y",
        "e": "NaN",
        "f": {"g": [1]},
        "h": "",
    }


@pytest.mark.parametrize("pairs", [["hunter2"], ["=hunter2"], ["a=hunter2", "a.b=hunter2"]])
def test_a_malformed_option_is_refused_without_its_text(tmp_path, pairs):
    said = prep("info", tmp_path, *(f"--storage-option={pair}" for pair in pairs), status=2).stderr
    assert "--storage-option" in said
    assert "hunter2" not in said


def test_hints_show_only_what_is_known_to_be_no_secret():
    options = parsed("anon=false", "pin=1234", "a.region_name=eu", "endpoint_url=http://me:pw@x")
    assert shlex.split(as_flags(options))[1::2] == [
        *("anon=false", "pin=...", "a.region_name=eu", "endpoint_url=...")
    ]
    assert ast.literal_eval(as_python(options)) == {
        "anon": False,
        "pin": ...,
        "a": {"region_name": "eu"},
        "endpoint_url": ...,
    }


def test_an_error_that_quotes_a_secret_loses_it():
    with pytest.raises(StorageError, match=r"^bad \*\*\*$"), storage_options(["a.token=hunter2"]):
        raise StorageError("bad hunter2")


@pytest.mark.slow
def test_every_command_reaches_a_bucket_by_its_options_alone(
    s3, bucket, proxy, tmp_path, monkeypatch
):
    # The environment leads to a proxy of the same server, which a lost option would show in.
    for name, value in s3.environment(proxy.endpoint).items():
        monkeypatch.setenv(name, value)
    assert s3.endpoint.startswith("http://127.0.0.1:")
    assert proxy.endpoint.startswith("http://127.0.0.1:")
    options, out = s3.options(), f"{bucket}/out"
    secrets = {name: options[name] for name in ("key", "secret")}
    pairs = {"endpoint_url": s3.endpoint, "client_kwargs.region_name": "us-east-1", **secrets}
    flags = [f"--storage-option={name}={value}" for name, value in pairs.items()]
    (tmp_path / "in").mkdir()
    Image.new("RGB", (32, 32)).save(tmp_path / "in/a.png")
    s3.upload(tmp_path / "in", f"{bucket}/in")

    part = prep("naflex", f"{bucket}/in", "-o", out, "--part", "0/1", "--workers", 1, *flags).stderr
    hint = part.partition("run: prep ")[2]
    for name, value in secrets.items():
        hint = hint.replace(f"{name}=...", f"{name}={value}")
    merged = prep(*shlex.split(hint)).stderr
    shown = ast.literal_eval(merged.partition("storage_options=")[2].rstrip(")\n"))
    assert shown == options | dict.fromkeys(secrets, ...)
    assert len(shardprep.open(out, storage_options=shown | secrets)) == 1
    printed = part + merged + prep("info", out, *flags).stdout + prep("verify", out, *flags).stderr
    printed += prep("show", out, "-o", tmp_path / "page.html", *flags).stderr
    assert "is whole" in printed
    assert proxy.counts()[0] == 0

    files = fsspec.filesystem("s3", skip_instance_cache=True, **options)
    stored = b"".join(files.cat(files.find(out)).values()) + (tmp_path / "page.html").read_bytes()
    for secret in secrets.values():
        assert secret not in printed
        assert secret.encode() not in stored


def test_a_dataset_on_a_disk_needs_no_options_to_be_read(tmp_path):
    Image.new("RGB", (32, 32)).save(tmp_path / "a.png")
    said = prep("naflex", tmp_path, "-o", tmp_path / "out", "--storage-option", "anon=true").stderr
    assert said.endswith("shuffle=True)\n")


def test_a_web_server_gets_its_own_options_and_none_of_a_buckets(tmp_path):
    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            heard.append(f"{self.requestline}\n{self.headers}")

    heard = []
    Image.new("RGB", (32, 32)).save(tmp_path / "a.png")
    pairs = ["key=me", "secret=hunter2", "client_kwargs.region_name=eu"]
    pairs += ["headers.X-Team=vision", "client_kwargs.cookies.seen=yes"]
    flags = [f"--storage-option={pair}" for pair in pairs]
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        row = {"image": f"http://127.0.0.1:{server.server_port}/a.png"}
        (tmp_path / "rows.jsonl").write_text(json.dumps(row))
        try:
            prep("naflex", tmp_path / "rows.jsonl", "-o", tmp_path / "out", *flags)
        finally:
            server.shutdown()
    assert len(shardprep.open(tmp_path / "out")) == 1
    assert all("X-Team: vision" in each and "seen=yes" in each for each in heard)
    assert "hunter2" not in "".join(heard)
