"""Headless Chromium, driven through a pipe, since a page's own policy lets no script in."""

import itertools
import json
import os
import select
import subprocess
from contextlib import contextmanager

PATIENCE = 120
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--remote-debugging-pipe"),
    *("--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"),
]


class Browser:
    def __init__(self, process):
        self._process, self._unread, self._numbers = process, b"", itertools.count()
        self._session, self._events = {}, []
        target = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Network", "Log"):
            self._call(f"{domain}.enable")

    def visit(self, path, *, policy=True):
        self._call("Page.setBypassCSP", enabled=not policy)
        self._events.clear()
        self._call("Page.navigate", url=path.as_uri())
        while not self._named("Page.loadEventFired"):
            self._events.append(self._receive())

    def evaluate(self, script):
        options = {"awaitPromise": True, "returnByValue": True}
        answer = self._call("Runtime.evaluate", expression=script, **options)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, function):
        """What a function, which may return a promise, gives for each matching element."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"Promise.all({found}.map({function}))")

    def requests(self):
        urls = (event["request"]["url"] for event in self._named("Network.requestWillBeSent"))
        return [url for url in urls if not url.startswith("data:")]

    def complaints(self):
        return [event["entry"]["text"] for event in self._named("Log.entryAdded")]

    def _named(self, method):
        return [event["params"] for event in self._events if event.get("method") == method]

    def _call(self, method, **parameters):
        number = next(self._numbers)
        message = {"id": number, "method": method, "params": parameters, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while (answer := self._receive()).get("id") != number:
            self._events.append(answer)
        assert "error" not in answer, answer
        return answer["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], PATIENCE)[0], "Chromium is silent"
            data = os.read(self._process.stdout.fileno(), 1 << 20)
            assert data, "Chromium has ended"
            self._unread += data
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)


@contextmanager
def chromium(program, profile):
    flags = [*FLAGS, f"--user-data-dir={profile}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
    # It listens on descriptor 3 and answers on 4, and ends when they close.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", program, *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Browser(process)
        finally:
            process.terminate()
