"""A real API server on loopback, a bare client for it, and the programs that run against it."""

import http.client
import json
import os
import re
import socket
import ssl
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar

from fleet import Json
from measure import REPOSITORY, Command, output

Item = TypeVar("Item")

TOOLS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hostcap/tools/bin"
# As many requests at once as the controller makes.
AT_ONCE = 4
PATIENCE_SECONDS = 900


class Cluster:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.kubeconfig = directory / "kubeconfig"
        self.environment = {**os.environ, "KUBECONFIG": str(self.kubeconfig), "PATH": f"{TOOLS}:{os.environ['PATH']}"}
        self.connections = threading.local()

    def script(self, *arguments: str) -> None:
        output([REPOSITORY / "scripts/cluster", "--dir", self.directory, *arguments])
        self.connections = threading.local()

    def connect(self) -> tuple[http.client.HTTPSConnection, str]:
        # The server closes idle connections.
        used, self.connections.used = getattr(self.connections, "used", None), time.monotonic()
        if used is None or self.connections.used - used > 30:
            address = (self.directory / "apiserver.url").read_text().strip().removeprefix("https://")
            trust = ssl.create_default_context(cafile=self.directory / "ca.crt")
            trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
            token = (self.directory / "tokens.csv").read_text().split(",")[0]
            self.connections.open = http.client.HTTPSConnection(address, context=trust), token
        opened: tuple[http.client.HTTPSConnection, str] = self.connections.open
        return opened

    def send(self, method: str, path: str, body: bytes | None = None, content: str = "json") -> bytes:
        headers = {"Content-Type": f"application/{content}"}
        if method != "GET":
            # As the controller does, so that no answer carries the whole object.
            headers["Accept"] = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
        connection, token = self.connect()
        connection.request(method, path, body, headers | {"Authorization": f"Bearer {token}"})
        response = connection.getresponse()
        answer = response.read()
        if response.status >= 400:
            raise SystemExit(f"{method} {path} failed: {answer[:500].decode()}")
        return answer

    def get(self, path: str) -> Json:
        found: Json = json.loads(self.send("GET", path))
        return found

    def create(self, path: str, item: Json) -> None:
        self.send("POST", path, json.dumps(item).encode())

    def patch(self, path: str, change: Json) -> None:
        self.send("PATCH", path, json.dumps(change).encode(), "merge-patch+json")

    def run(self, command: Command, stdin: str | None = None) -> str:
        done = subprocess.run(command, env=self.environment, input=stdin, stdout=subprocess.PIPE, text=True, check=True)
        return done.stdout

    @contextmanager
    def daemon(self, *command: str | Path) -> Iterator["Daemon"]:
        with (self.directory / "daemons.log").open("a") as log:
            process = subprocess.Popen(command, env=self.environment, stdout=log, stderr=log)
        try:
            yield Daemon(process)
        finally:
            process.kill()
            process.wait()

    @contextmanager
    def hostcap(self, *command: str | Path) -> Iterator["Daemon"]:
        """A daemon that serves metrics."""
        with closing(socket.create_server(("127.0.0.1", 0))) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        with self.daemon(*command, "--listen", address) as daemon:
            daemon.address = address
            yield daemon


class Daemon:
    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self.process = process
        self.address = ""

    def peak_mebibytes(self) -> float:
        return self._status_mebibytes("VmHWM")

    def own_mebibytes(self) -> float:
        """Without the pages of the binary, which the kernel can reclaim."""
        return self._status_mebibytes("RssAnon")

    def _status_mebibytes(self, field: str) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) / 1024

    def metric(self, name: str) -> int:
        return self.total(re.escape(f"{name} "))

    def total(self, series: str) -> int:
        """The sum of the samples whose name and labels start with a pattern. Zero until it listens."""
        if self.process.poll() is not None:
            raise SystemExit(f"{self.process.args!r} ended")
        try:
            with closing(http.client.HTTPConnection(self.address)) as connection:
                connection.request("GET", "/metrics")
                return total(connection.getresponse().read().decode(), f"hostcap_{series}")
        except ConnectionRefusedError:
            return 0


def total(metrics: str, series: str) -> int:
    """The sum of the samples whose line starts with a pattern."""
    return int(sum(float(line.split()[-1]) for line in re.findall(f"^{series}.*", metrics, re.MULTILINE)))


@contextmanager
def cluster() -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory(prefix="hostcap-cluster-") as scratch:
        started = Cluster(Path(scratch) / "cluster")
        started.script("up", "--owner", str(os.getpid()))
        try:
            yield started
        finally:
            started.script("down")


def for_each(items: Iterable[Item], work: Callable[[Item], object]) -> None:
    with ThreadPoolExecutor(AT_ONCE) as pool:
        list(pool.map(work, items))


def wait_until(what: str, holds: Callable[[], bool]) -> None:
    began = time.monotonic()
    while not holds():
        waited = time.monotonic() - began
        if waited > PATIENCE_SECONDS:
            raise SystemExit(f"timed out waiting until {what}")
        # Polling takes CPU from what is measured, so it slows down, to within 2% of the wait.
        time.sleep(min(max(waited / 50, 0.005), 0.5))


@contextmanager
def stopwatch(times: list[float]) -> Iterator[None]:
    began = time.perf_counter()
    yield
    times.append(time.perf_counter() - began)
