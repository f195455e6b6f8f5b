import random
import threading
import traceback
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from shardprep.errors import StorageError
from shardprep.storage import RemoteOptions, open_folder

DATA = random.Random(0).randbytes(300_000)


@pytest.fixture
def server(tmp_path):
    """Python's own file server, which ignores ranges, or else gives `server.reply`."""

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            server.paths.append(self.path)
            if not server.reply:
                return super().do_GET()
            status, content_range, body = server.reply
            self.send_response(status)
            self.send_header("Content-Range", content_range)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            return self.wfile.write(body)

    (tmp_path / "a").write_bytes(DATA)
    address = ("127.0.0.1", 0)
    with ThreadingHTTPServer(address, lambda *given: Handler(*given, directory=tmp_path)) as server:
        server.paths, server.reply = [], None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_server_that_ignores_ranges_is_read_right_with_one_warning(server):
    folder = open_folder(server.url)
    spans = [(0, 5), (200_000, 200_010), (7, 7 + len(DATA)), (400_000, 400_001)]
    with pytest.warns(UserWarning, match="ignores ranges") as caught:
        assert [folder.read_range("a", *span) for span in spans] == [DATA[a:b] for a, b in spans]
    assert sum(warning.category is UserWarning for warning in caught) == 1
    assert (folder.read("a"), folder.size("a"), folder.size("b")) == (DATA, len(DATA), None)
    assert folder.names() == ["a"]


def test_a_partial_reply_counts_only_if_it_is_the_range_asked_for(server):
    folder = open_folder(server.url, RemoteOptions(retries=0))
    server.reply = (206, "bytes 2-4/10", b"234")
    assert (folder.read_range("a", 2, 5), folder.size("a")) == (b"234", 10)
    for span in [(3, 6), (2, 9)]:
        with pytest.raises(StorageError, match="asked for bytes"):
            folder.read_range("a", *span)
    server.reply = (416, "bytes */10", b"")
    assert folder.read_range("a", 20, 30) == b""


@pytest.mark.parametrize(
    ("status", "requests"), [(400, 1), (401, 1), (403, 1), (501, 1), (500, 3), (429, 7), (503, 7)]
)
def test_a_refusal_is_not_taken_for_absence_and_shows_no_credentials(server, status, requests):
    url = server.url.replace("//", "//me:hunter2@") + "/data?token=sesame"
    server.reply = (status, "", b"")
    with pytest.raises(StorageError, match=f"/data/a.*{status}") as caught:
        open_folder(url, RemoteOptions(retries=2)).size("a")
    assert server.paths == ["/data/a?token=sesame"] * requests
    shown = "".join(traceback.format_exception(caught.value))
    assert "hunter2" not in shown
    assert "sesame" not in shown
