"""A real S3 server: SeaweedFS if `weed` is on the PATH, and moto otherwise."""

import json
import os
import secrets
import shutil
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import boto3
import botocore.config
import botocore.exceptions

from scripts.servers.tether import tethered

HOST = "127.0.0.1"
BUCKET = "bucket"
KEY, SECRET, REGION = "dummy-key", "dummy-secret", "us-east-1"
_START_SECONDS = 60


class S3Server:
    def __init__(self, kind: str, port: int) -> None:
        self.kind = kind
        self.port = port
        self.endpoint = f"http://{HOST}:{port}"
        self.client = boto3.Session(KEY, SECRET, region_name=REGION).client(
            "s3",
            endpoint_url=self.endpoint,
            config=botocore.config.Config(
                proxies={}, retries={"total_max_attempts": 1}, defaults_mode="legacy"
            ),
        )

    def new_bucket(self) -> str:
        """Return the URL of an empty place. It is a prefix in `BUCKET`, not a bucket of its own."""
        # SeaweedFS would take time to set up volumes for each bucket.
        return f"s3://{BUCKET}/{secrets.token_hex(6)}"

    def options(self, endpoint: str | None = None) -> dict:
        """Return the `storage_options` by which fsspec reaches this server, or a proxy of it."""
        return {
            "endpoint_url": endpoint or self.endpoint,
            "key": KEY,
            "secret": SECRET,
            "client_kwargs": {"region_name": REGION},
        }

    def environment(self, endpoint: str | None = None) -> dict[str, str]:
        """Return variables that lead s3fs to this server, whatever the user has configured."""
        return {
            "AWS_ENDPOINT_URL": endpoint or self.endpoint,
            "AWS_ENDPOINT_URL_S3": endpoint or self.endpoint,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_SESSION_TOKEN": "",
            "AWS_DEFAULT_REGION": REGION,
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": HOST,
            "no_proxy": HOST,
        }

    def upload(self, local_folder: str | Path, url: str) -> None:
        """Copy what a folder holds, so that `url` names the copy."""
        bucket, _, prefix = url.removeprefix("s3://").partition("/")
        for path in sorted(Path(local_folder).rglob("*")):
            if path.is_file():
                key = Path(prefix, path.relative_to(local_folder)).as_posix()
                # With no type, SeaweedFS gzips a file, and inflates megabytes for each range.
                typed = {"ContentType": "application/x-tar"} if path.suffix == ".tar" else {}
                self.client.put_object(Bucket=bucket, Key=key, Body=path.read_bytes(), **typed)


@contextmanager
def s3_server(folder: Path) -> Iterator[S3Server]:
    """Serve on free ports, with the data and the log in `folder`."""
    folder = Path(folder).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    port, *spare = _free_ports(8)
    if weed := shutil.which("weed"):
        kind, command = "seaweedfs", _seaweed_command(weed, folder, port, spare)
    else:
        kind, command = "moto", [sys.executable, "-m", "moto.server", "-H", HOST, "-p", str(port)]
    variables = {"AWS_EC2_METADATA_DISABLED": "true"}
    variables |= {name: os.environ[name] for name in ("PATH", "TMPDIR") if name in os.environ}
    server = S3Server(kind, port)
    with (
        _without_leftover_sockets(spare),
        open(folder / "server.log", "wb") as log,
        tethered(command, cwd=folder, env=variables, stdout=log, stderr=log) as process,
        closing(server.client),
    ):
        deadline = time.monotonic() + _START_SECONDS
        while not _stores_files(server):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{kind} did not start; see {log.name}")
            time.sleep(0.1)
        yield server


@contextmanager
def _without_leftover_sockets(ports):
    try:
        yield
    finally:
        for port in ports:
            for path in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):  # No flag moves them.
                path.unlink(missing_ok=True)


def _free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in held]


def _seaweed_command(weed, folder, port, spare):
    identity = {
        "name": "tester",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List", "Tagging"],
    }
    (folder / "identities.json").write_text(json.dumps({"identities": [identity]}))
    ports = [f"{part}.port{rpc}" for part in ("master", "volume", "filer") for rpc in ("", ".grpc")]
    flags = {
        "dir": folder,
        "ip": HOST,
        "ip.bind": HOST,
        "master.peers": "none",  # Spares the election.
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 4096,
        "volume.max": 4096,
        "volume.minFreeSpace": "100MiB",
        "filer.localSocket": "filer.sock",  # Relative, as a socket's path must be short.
        "s3": "true",
        "s3.config": "identities.json",
        "s3.localSocket": "s3.sock",
        "s3.port": port,
        "s3.port.iceberg": 0,
        **dict(zip([*ports, "s3.port.grpc"], spare, strict=True)),
    }
    return [os.path.abspath(weed), "server", *(f"-{name}={value}" for name, value in flags.items())]


def _stores_files(server):
    try:
        if not server.client.list_buckets().get("Buckets"):
            server.client.create_bucket(Bucket=BUCKET)
        server.client.put_object(Bucket=BUCKET, Key="ready", Body=b"yes")
    except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
        return False
    return True
