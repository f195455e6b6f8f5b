"""The servers that other tests lean on."""

import http.client
import random
import subprocess
import sys
from contextlib import closing

import psutil
import pytest
import s3fs

DATA = random.Random(0).randbytes(3_000_000)


def test_signed_uploads_and_downloads_pass_through_the_proxy(s3, bucket, proxy):
    files = s3fs.S3FileSystem(**s3.options(proxy.endpoint))
    files.pipe_file(f"{bucket}/a b+é", DATA)
    proxy.reset()
    assert files.cat_file(f"{bucket}/a b+é", start=1, end=len(DATA)) == DATA[1:]
    assert proxy.counts() == (1, len(DATA) - 1, 0)
    assert files.ls(bucket) == [f"{bucket.removeprefix('s3://')}/a b+é"]


@pytest.mark.parametrize(
    ("fault", "outcome"),
    [
        ("drop", "RemoteDisconnected"),
        ("truncate", "IncompleteRead"),
        ("stall", "TimeoutError"),
        ("flip", (200, False)),
        ("fail", (503, False)),
    ],
)
def test_every_nth_matching_request_meets_the_fault(s3, bucket, proxy, fault, outcome):
    name, key = f"{bucket}/a.tar".removeprefix("s3://").split("/", 1)
    where = {"Bucket": name, "Key": key}
    s3.client.put_object(Body=DATA, **where)
    url = s3.client.generate_presigned_url("get_object", where).removeprefix(s3.endpoint)

    def get(timeout=30):
        with closing(http.client.HTTPConnection("127.0.0.1", proxy.port, timeout)) as connection:
            try:
                connection.request("GET", url, headers={"Host": f"127.0.0.1:{s3.port}"})
                reply = connection.getresponse()
                return reply.status, reply.read() == DATA
            except (OSError, http.client.HTTPException) as error:
                return type(error).__name__

    proxy.configure(**{f"{fault}_every": 1}, match=".json")
    assert get() == (200, True)
    proxy.configure(**{f"{fault}_every": 2}, match=".tar")
    assert [get(), get(0.5 if fault == "stall" else 30)] == [(200, True), outcome]
    assert proxy.counts().faults == 1


def test_the_servers_listen_on_the_loopback_interface_only(s3, proxy):
    children = psutil.Process().children(recursive=True)
    servers = [child for child in children if "tether.py" in " ".join(child.parent().cmdline())]
    sockets = [each for server in servers for each in server.net_connections()]
    assert {s3.port, proxy.port} <= {each.laddr.port for each in sockets}
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}


def test_a_server_ends_when_its_parent_is_killed(request):
    script = (
        "from scripts.servers.tether import tethered\n"
        "with tethered(['sh', '-c', 'echo up; exec sleep 600']) as server: server.wait()"
    )
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=request.config.rootpath) as parent:
        assert parent.stdout.readline() == b"up\n"
        parent.kill()
        parent.communicate(timeout=60)  # The pipe ends only with the last process that holds it.
